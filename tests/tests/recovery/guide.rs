//! The guide, followed from top to bottom.

use std::fs;

use etcdplus_tests::{Port, Runbook, Site, checkout, tools};

/// As the guide writes them. No reserved port is that low.
const PORTS: [&str; 7] = ["11790", "11791", "11792", "11800", "11801", "11802", "11743"];

/// The guide's pages, in the order of the manual's index.
fn pages() -> Vec<String> {
    let index = fs::read_to_string(checkout("docs/README.md")).unwrap();
    let names = index.lines().filter_map(|line| line.split_once("](guide/")?.1.strip_suffix(')'));
    names.map(|name| format!("docs/guide/{name}")).collect()
}

#[test]
fn a_newcomer_sees_what_the_guide_shows() {
    let pages = pages();
    let files = fs::read_dir(checkout("docs/guide")).unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(pages.len(), files.filter(|file| file.extension().unwrap() == "md").count());
    let ports = PORTS.map(|written| (written, Port::reserve()));
    let mut guide = Runbook::open(&pages[0])
        .program("curl", tools::path("curl", "curl"))
        .env("ETCDPLUS_TOOLS", tools::cache())
        .envs(Site::VARIABLES);
    for (written, port) in &ports {
        guide = guide.replace(written, &port.to_string());
    }

    // `make test` has built the program, and fetched the tools.
    guide.skip("Install");
    follow(&mut guide);
    for page in &pages[1..] {
        guide.turn_to(page);
        follow(&mut guide);
    }
    assert_eq!(fs::read_dir(guide.directory()).unwrap().count(), 0);
    guide.finish();
}

fn follow(guide: &mut Runbook) {
    for heading in guide.headings_left() {
        guide.run(&heading).exits(if heading.starts_with("Lose ") { 1 } else { 0 });
    }
}
