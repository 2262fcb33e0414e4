//! What `--compression` saves, beside `gzip -6`.

use etcdplus_tests::Command;
use etcdplus_tests::stores::Backend;

use crate::data::{self, MB};
use crate::measure::Cost;

pub(crate) fn run() {
    for filling in [data::SCATTERED, data::PODS] {
        let cluster = data::seeded(200 * MB, filling);
        let plain = cluster.dir().join("snapshot.db");
        data::product().words("snapshot save").arg(&plain).args(cluster.access().flags()).run().ok();
        let gzip = Cost::of(Command::new("gzip").words("-6 --keep").arg(&plain));
        let gzipped = plain.with_extension("db.gz").metadata().unwrap().len() as f64;
        println!(
            "{}: gzip -6 stores {:.1} MB of {} MB; {gzip}",
            filling.name,
            gzipped / MB as f64,
            data::megabytes(&plain)
        );
        for level in ["fast", "strong"] {
            let store = Backend::Directory.store();
            let cost = Cost::of(data::create(&store, &cluster).flag("--compression", level));
            println!(
                "  {level}: {:.2}x of that size; {cost}",
                store.open().list("data").unwrap()[0].size as f64 / gzipped
            );
        }
    }
}
