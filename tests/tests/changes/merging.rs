//! The small segments of a closed chain become one object.

use std::fs;

use etcdplus_tests::stores::{ALWAYS, Backend, HttpFault, Step};
use etcdplus_tests::{Etcd, Setup, segments};

use crate::archive::Archive;

const COUNT: i64 = 60;

/// Returns the id of the backup that has the segments.
fn with_a_closed_chain(archive: &Archive) -> String {
    let cluster = Setup::members(1).start(Etcd::V3_6);
    let (id, next) = (archive.back_up(&cluster), archive.back_up(&cluster));
    segments::write(archive.store.open().as_ref(), &archive.backups()[0], COUNT);
    archive.command("backup prune --keep-last 9").run().ok();
    assert_eq!(
        archive.store.open().list("changes").unwrap().len(),
        COUNT as usize,
        "a job may still be adding to it"
    );
    archive.store.open().create(&format!("chains/{next}"), b"").unwrap();
    id
}

#[test]
fn every_point_of_a_merged_chain_reads_as_before_and_damage_to_it_is_found() {
    let (archive, copy) = (Archive::new(), Archive::new());
    let id = with_a_closed_chain(&archive);
    let answers = |archive: &Archive| {
        let questions = [
            "keys get ID /k/7 --to-revision 30",
            "keys history ID /k/7 --to-revision 61",
            "backup verify ID -w json",
            "backup list --ranges",
        ];
        questions.map(|words| archive.command(&words.replace("ID", &id)).run().ok().stdout)
    };
    let (before, small) = (
        answers(&archive),
        Vec::from_iter(archive.segments().into_iter().map(|path| (fs::read(&path).unwrap(), path))),
    );
    let copying = archive.keyless("backup copy -w json").flag("--to", copy.store.url());
    assert_eq!(
        [copying.run().ok().json()["segments"].clone(), copying.run().ok().json()["segments"].clone()],
        [COUNT, 0]
    );
    assert_eq!((copy.segments().len(), answers(&copy)), (1, before.clone()));

    fs::write(&copy.segments()[0], "cut short").unwrap();
    assert_eq!(
        (copying.run().ok().json()["segments"].clone(), answers(&copy)),
        (COUNT.into(), before.clone())
    );

    let prune = archive.keyless("backup prune --keep-last 9");
    prune.run().ok();
    assert_eq!((archive.segments().len(), answers(&archive)), (1, before.clone()));
    assert_eq!(copying.run().ok().json()["segments"], 0);
    // As a run that was killed while it deleted would have left it.
    small[20..].iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    assert_eq!(answers(&archive), before);
    prune.run().ok();
    assert_eq!((archive.segments().len(), answers(&archive)), (1, before));
    let restored = archive.restore(&format!("{id} --to-revision 58"), Etcd::V3_6);
    assert_eq!((restored.client().revision(), restored.client().value("/k/7")), (58, Some("57".to_owned())));

    let (merged, mut bytes) =
        archive.segments().pop().map(|path| (path.clone(), fs::read(path).unwrap())).unwrap();
    bytes[5000] ^= 1;
    fs::write(&merged, &bytes).unwrap();
    archive.command("backup verify").arg(&id).run().exits(4).mentions("SHA-256");
    // Nothing is deleted for the sake of a merged object that is damaged.
    small.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    prune.run().ok().mentions("not merged");
    assert_eq!(archive.segments().len(), 1 + COUNT as usize);
}

#[test]
fn a_reader_finds_the_segments_that_were_merged_after_it_listed_them() {
    let archive = Archive::on(Backend::Gcs.store());
    let id = with_a_closed_chain(&archive);
    let (proxy, proxied) = archive.store.proxied();
    proxy.fail(Step::Delete, ALWAYS, HttpFault::Refuse(403, "AccessDenied"));
    Archive::on(proxied.clone()).keyless("backup prune --keep-last 9").run().ok();
    assert_eq!(
        archive.store.open().list("changes").unwrap().len(),
        COUNT as usize,
        "it could not have deleted them"
    );

    proxy.heal();
    let (prune, mut has_pruned) = (archive.keyless("backup prune --keep-last 9"), false);
    let prune_at_the_first_read = move |request: &etcdplus_tests::stores::Request| {
        if request.step() == Step::Get
            && request.target.ends_with("seg")
            && !std::mem::replace(&mut has_pruned, true)
        {
            prune.run().ok();
        }
        false
    };
    proxy.fail_if(prune_at_the_first_read, ALWAYS, HttpFault::CutRequest);
    Archive::on(proxied)
        .command("backup verify")
        .arg(&id)
        .run()
        .ok()
        .mentions(&format!("{COUNT} revisions of changes"));
    assert_eq!(archive.store.open().list("changes").unwrap().len(), 1);
}
