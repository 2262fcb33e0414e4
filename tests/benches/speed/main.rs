//! `make bench`: the product beside upstream's tools, on real servers. docs/reference/performance.md has the
//! method.

mod compression;
mod data;
mod failover;
mod far_store;
mod fleet;
mod gaps;
mod inside;
mod latency;
mod leases;
mod measure;
mod memory;
mod objects;
mod outage;
mod recovery;
mod replay;
mod requests;
mod shapes;
mod signing;
mod snapshots;
mod versions;
mod writer;

use std::{env, fs, thread};

const BENCHMARKS: [(&str, fn()); 27] = [
    ("snapshots", snapshots::run),
    ("create", snapshots::create_on_shapes),
    ("outage", outage::run),
    ("failover", failover::run),
    ("gap-restore", gaps::restore),
    ("gap-downgrade", gaps::downgrade),
    ("gap-upgrade", gaps::upgrade),
    ("gap-recover", gaps::recover),
    ("gap-replace", gaps::replace),
    ("segments", far_store::run),
    ("leases", leases::run),
    ("compression", compression::run),
    ("keys", inside::keys),
    ("objects", objects::run),
    ("serve", inside::serve),
    ("import", inside::import),
    ("replay", replay::run),
    ("signing", signing::run),
    ("packing", replay::packing),
    ("versions", versions::run),
    ("status", recovery::status),
    ("recovery", recovery::run),
    ("latency", latency::run),
    ("sizes", memory::sizes),
    ("shapes", memory::shapes),
    ("fleet", fleet::run),
    ("requests", requests::run),
];

fn main() {
    let wanted: Vec<String> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names = BENCHMARKS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no benchmark {unknown:?}; choose from {}", names.join(", "));
        std::process::exit(2);
    }
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = cpu.lines().find_map(|line| line.strip_prefix("model name\t: ")).unwrap_or("unknown");
    println!(
        "{} cores of {model}; etcd {}",
        thread::available_parallelism().unwrap(),
        data::NEWEST.version()
    );
    for (name, run) in BENCHMARKS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("\n## {name}");
            run();
        }
    }
}
