//! The contract of `Store`, for every backend.

use std::io::Write;
use std::sync::Barrier;
use std::thread;

use etcdplus_storage::{Error, Object};
use etcdplus_tests::stores::{Backend, PART_SIZE, PREFIX};

use crate::{NOTHING, THREE_PARTS, assert_holds, keys, noise, read, read_range, upload};

pub(crate) fn objects_of_every_size_come_back_exactly(backend: Backend) {
    let fixture = backend.store();
    let store = &*fixture.open();
    assert_eq!(store.location(), fixture.url());
    assert_eq!(keys(store, ""), NOTHING);

    // The last has more parts than are sent at once.
    let sizes = [0, 1, PART_SIZE, PART_SIZE + 1, 5 * PART_SIZE];
    let mut expected = Vec::new();
    for (index, size) in sizes.into_iter().enumerate() {
        let (key, content) = (format!("data/{index}"), noise(size));
        upload(store, &key, &content).unwrap();
        assert_holds(store, &key, &content);
        expected.push(Object { key, size: size as u64 });
    }
    store.create("empty", b"").unwrap();
    assert_holds(store, "empty", b"");
    expected.push(Object { key: "empty".to_owned(), size: 0 });
    assert_eq!(store.list("").unwrap(), expected);
    assert_eq!(fixture.unfinished_uploads().unwrap_or_default(), NOTHING);
}

pub(crate) fn an_upload_is_invisible_until_committed_and_leaves_nothing_when_dropped(backend: Backend) {
    let fixture = backend.store();
    let store = &*fixture.open();
    let assert_absent = || {
        assert_eq!(keys(store, ""), NOTHING);
        assert!(matches!(store.read("data/x", 0, None), Err(Error::NotFound(_))));
    };
    for size in [10, THREE_PARTS] {
        let mut upload = store.upload("data/x").unwrap();
        upload.write_all(&noise(size)).unwrap();
        upload.flush().unwrap();
        assert_absent();
        if let Some(unfinished) = fixture.unfinished_uploads() {
            assert_eq!(unfinished.len(), usize::from(size > PART_SIZE));
        }
        drop(upload);
        assert_absent();
        assert_eq!(fixture.unfinished_uploads().unwrap_or_default(), NOTHING);
        assert_eq!(store.sweep(Default::default(), &|_| true).unwrap(), 0);
    }
}

pub(crate) fn ranges_are_exact_and_end_with_the_object(backend: Backend) {
    let fixture = backend.store();
    let store = &*fixture.open();
    let far = [i64::MAX as u64 - 1, u64::MAX];
    for content in [noise(0), noise(100)] {
        let key = content.len().to_string();
        store.create(&key, &content).unwrap();
        for offset in [0, 1, 99, 100, 101].into_iter().chain(far) {
            for length in [0, 1, 50, 100].into_iter().chain(far).map(Some).chain([None]) {
                let rest = content.iter().copied().skip(offset as usize);
                let expected = Vec::from_iter(rest.take(length.unwrap_or(u64::MAX) as usize));
                let found = read_range(store, &key, offset, length);
                assert_eq!(found, Ok(expected), "{length:?} bytes at {offset} of {key}");
            }
        }
    }
    let large = noise(PART_SIZE + 100);
    upload(store, "large", &large).unwrap();
    let seam = PART_SIZE - 10;
    assert_eq!(read_range(store, "large", seam as u64, Some(20)).unwrap(), large[seam..seam + 20]);

    for (offset, length) in [(0, None), (5, None), (5, Some(5)), (0, Some(0)), (u64::MAX, None)] {
        assert!(matches!(store.read("missing", offset, length), Err(Error::NotFound(_))));
    }
}

pub(crate) fn a_listing_is_whole_and_ordered_beyond_one_page(backend: Backend) {
    let fixture = backend.store();
    let store = &*fixture.open();
    let expected = Vec::from_iter((0..1010).map(|n| format!("backups/{n:04}")));
    thread::scope(|scope| {
        for share in expected.chunks(130) {
            scope.spawn(|| share.iter().for_each(|key| store.create(key, b"").unwrap()));
        }
    });
    assert_eq!(keys(store, "backups"), expected);

    if backend != Backend::Directory {
        crate::faults::assert_a_lost_page_fails_the_listing(&fixture, "backups");
    }
}

pub(crate) fn a_listing_stays_within_its_folder_and_its_store(backend: Backend) {
    let fixture = backend.store();
    let store = &*fixture.open();
    let all = ["data-old/a", "data.txt", "data/a", "data/deep-er", "data/deep/er/b", "database/c"];
    all.iter().rev().for_each(|key| store.create(key, b"x").unwrap());
    fixture.at(&format!("{PREFIX}2")).open().create("data/neighbour", b"x").unwrap();

    assert_eq!(keys(store, ""), all);
    assert_eq!(keys(store, "data"), all[2..5]);
    assert_eq!(keys(store, "data/"), all[2..5]);
    assert_eq!(keys(store, "dat"), NOTHING);
    assert_eq!(keys(&*fixture.at(&format!("{PREFIX}/")).open(), ""), all);
    assert_eq!(keys(&*fixture.at("").open(), &format!("{PREFIX}2")), [format!("{PREFIX}2/data/neighbour")]);
}

pub(crate) fn names_need_no_escaping(backend: Backend) {
    let fixture = backend.store();
    let prefix = "a b+c/100%25 #1&<ключ>=:";
    let store = &*fixture.at(prefix).open();
    store.create("pins/a+b c", b"x").unwrap();
    assert_holds(store, "pins/a+b c", b"x");
    assert_eq!(keys(store, "pins"), ["pins/a+b c"]);
    assert_eq!(keys(&*fixture.at("").open(), ""), [format!("{prefix}/pins/a+b c")]);
    store.delete("pins/a+b c").unwrap();
    assert_eq!(keys(store, ""), NOTHING);
}

pub(crate) fn exactly_one_of_several_creators_wins(backend: Backend) {
    const WRITERS: u8 = 6;
    let fixture = backend.store();
    let store = &*fixture.open();
    for round in 0..5 {
        let (key, start) = (&format!("round/{round}"), &Barrier::new(WRITERS.into()));
        let create = move |writer: u8| {
            start.wait();
            match store.create(key, &[writer]) {
                Err(Error::AlreadyExists(_)) => None,
                outcome => Some(outcome.map(|()| writer).unwrap()),
            }
        };
        let winners: Vec<u8> = thread::scope(|scope| {
            let writers = Vec::from_iter((0..WRITERS).map(|writer| scope.spawn(move || create(writer))));
            writers.into_iter().filter_map(|writer| writer.join().unwrap()).collect()
        });
        // Garage cannot do this. Its store has to say so, and still keep what is there.
        assert_eq!(store.creates_atomically(), backend != Backend::Garage);
        assert!(winners.len() == 1 || !store.creates_atomically(), "{winners:?}");
        let kept = read(store, key).unwrap();
        assert!(matches!(kept[..], [writer] if winners.contains(&writer)), "{kept:?} of {winners:?}");
        assert!(matches!(store.create(key, &kept), Err(Error::AlreadyExists(_))));
        assert!(matches!(store.create(key, b"late"), Err(Error::AlreadyExists(_))));
        assert_holds(store, key, &kept);
    }
}

pub(crate) fn a_deleted_object_is_gone_and_its_name_is_free(backend: Backend) {
    let fixture = backend.store();
    let store = &*fixture.open();
    store.delete("pins/never-there").unwrap();
    store.create("pins/a", b"first").unwrap();
    store.create("pins/ab", b"other").unwrap();
    store.delete("pins/a").unwrap();
    store.delete("pins/a").unwrap();
    assert_eq!(keys(store, ""), ["pins/ab"]);
    assert!(matches!(store.read("pins/a", 0, None), Err(Error::NotFound(_))));
    store.create("pins/a", b"second").unwrap();
    assert_holds(store, "pins/a", b"second");
}
