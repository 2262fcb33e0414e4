//! The job's page, as Chromium shows it.

use etcdplus_tests::{Browser, wait_until};

use crate::fleet::{CONTINUOUS, Fleet};
use crate::site::{ETCD, Job, Site};

const MARKUP: &str = "<img src=x onerror=alert(1)>\"&";

#[test]
fn it_shows_the_worst_first_with_timelines_and_text_stays_text() {
    let (fleet, site) = (Fleet::new(), Site::new());
    let client = site.cluster.client();
    site.create("");
    // No job has seen these, so they leave a gap.
    client.put("/gone", "1");
    client.compact(client.put("/gone", "2"));
    let drills = format!("{CONTINUOUS}\ndrill-schedule = '@daily'\nboot = {:?}", ETCD.etcd_path());
    fleet.write("prod", site.cluster_file(&drills));
    fleet.write(MARKUP, format!("version = 1\n{MARKUP:?} = 1"));
    let job = Job::start(fleet.command("backup run"));
    wait_until("it follows", || job.of("prod", "changes_storing") == Some(1.0));
    client.put("/secret-key", "secret-value");
    wait_until("the page has all", || {
        let page = job.get("/").1;
        page.contains("Drill of backup") && page.contains("Nothing is restorable") && page.contains(">yes<")
    });

    let page = Browser::open(&format!("http://{}/?span=1h", job.address));
    assert_eq!(page.texts("h1"), ["1 of 2 clusters is not protected"]);
    assert_eq!(page.texts("tbody th"), [MARKUP, "prod"]);
    assert_eq!(page.texts("tbody td.good, tbody td.bad"), ["NO", "yes"]);
    assert!(page.texts("p.error")[0].contains(MARKUP));
    for kind in ["backup", "gap", "passed"] {
        assert!(page.count_visible(&format!(".track .{kind}")) > 0, "{kind}");
    }
    assert_eq!(page.count("img, script, form, iframe"), 0);
    assert_eq!(page.requests(), Vec::<String>::new());
    assert!(!page.texts("html")[0].contains("secret"));
}

#[test]
fn one_cluster_has_a_page_too_which_tells_when_the_store_is_lost() {
    let site = Site::new();
    let job = Job::start(site.command("backup run --continuous --flush-interval 200ms"));
    job.wait_until_healthy();
    let revision = site.cluster.client().put("/next", "value");
    wait_until("it is stored", || job.metric("changes_stored_revision") == revision as f64);
    let page = wait_until("it shows", || Some(job.get("/").1).filter(|page| page.contains(">nothing<")));
    assert!(page.contains("The cluster is protected") && job.metric("cluster_protected") == 1.0);

    std::fs::remove_dir_all(site.store.url()).and_then(|()| std::fs::write(site.store.url(), "")).unwrap();
    site.cluster.client().call("add a role", async |mut etcd| etcd.role_add("new").await);
    wait_until("it shows", || job.get("/").1.contains("The cluster is not protected"));
    assert_eq!(job.metric("cluster_protected"), 0.0);
}
