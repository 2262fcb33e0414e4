//! A restore that raises the revision writes only the live keys. Real etcd judges the result.

use std::fs;
use std::path::Path;

use etcdplus_tests::{Cluster, Etcd, Setup, State, product, workload};

use crate::store::{Store, id, revision};
use crate::{DEFAULT_BUMP, minors};

/// The seed's live keys take 600 kB, and the history here over 3 MB.
const PACKED: u64 = 900_000;

fn size(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

#[test]
fn every_bump_drops_the_history_and_etcd_goes_on_from_what_is_left() {
    for etcd in minors(&[Etcd::V3_4, Etcd::V3_7]) {
        let (mut cluster, store) = (Setup::members(1).start(etcd), Store::new());
        let first = cluster.client().put("/churn", "first");
        (0..6).for_each(|round| _ = cluster.client().put("/churn", vec![round; 500_000]));
        cluster.client().put("/churn", "last");
        workload::seed(&cluster.client());
        let (backup, expected) = (store.back_up(&cluster), State::of(&cluster.client()));
        let database = cluster.members[0].db_path();
        let restore = store.restore(id(&backup), &cluster, 0);
        let start_on_packed = |cluster: &mut Cluster, raised: i64, expected: &State| {
            assert!(size(&database) < PACKED, "{} bytes", size(&database));
            cluster.start_all(etcd);
            let client = cluster.client();
            State::of(&client).assert_equals(expected);
            assert_eq!(client.put("/next", ""), raised + 1);
        };

        let [whole, raised] = [("whole.db", 0), ("raised.db", 5)].map(|(name, bump)| {
            let file = store.beside(name);
            store.command(&format!("backup export latest --bump-revision {bump}")).arg(&file).run().ok();
            file
        });
        assert!(size(&raised) < PACKED && size(&whole) > 3 * PACKED);
        cluster.destroy_all();
        let drop_in = product().words("snapshot restore --bump-revision 5 --mark-compacted").arg(whole);
        drop_in.args(cluster.restore_flags(0)).run().ok();
        assert!(size(&database) < PACKED);

        cluster.destroy_all();
        restore.clone().words("--bump-revision 0").run().ok();
        cluster.start_all(etcd);
        assert_eq!(State::at(&cluster.client(), first).get("/churn").unwrap().value.0, b"first");

        cluster.destroy_all();
        restore.run().ok().mentions("3 leased keys").mentions("No user comes back");
        start_on_packed(&mut cluster, revision(&backup) + DEFAULT_BUMP, &expected);

        // With no live key, only the compaction marks hold the revision.
        cluster.client().compact(cluster.client().delete_prefix(""));
        cluster.client().put("/churn", "again");
        cluster.client().delete("/churn");
        let (emptied, expected) = (store.back_up(&cluster), State::of(&cluster.client()));
        assert!(expected.keys.is_empty());
        cluster.destroy_all();
        store.restore(id(&emptied), &cluster, 0).run().ok();
        start_on_packed(&mut cluster, revision(&emptied) + DEFAULT_BUMP, &expected);
    }
}
