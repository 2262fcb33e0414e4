//! One copy of the job stores the changes, and the others stand by.

use std::fs;

use etcdplus_tests::stores::{ALWAYS, Backend, HttpFault, Step};
use etcdplus_tests::{Command, Setup, State, Writers, wait_until};

use crate::site::{ETCD, Job, Site, keys};

const FLAGS: &str = "backup run --continuous --schedule @yearly --flush-interval 300ms --takeover-after 3s";

fn storing(jobs: &[Job]) -> usize {
    wait_until("exactly one copy stores", || {
        let storing = Vec::from_iter((0..jobs.len()).filter(|at| jobs[*at].metric("changes_storing") == 1.0));
        let is_settled = jobs.iter().all(|job| job.metric("changes_following") == 1.0);
        storing.first().copied().filter(|_| storing.len() == 1 && is_settled)
    })
}

#[track_caller]
fn wait_for_one_whole_range(site: &Site, revision: i64) {
    wait_until("the store has every write", || {
        let ranges = site.run("backup list --ranges -wjson").ok().json();
        let is_whole = ranges[0]["to"]["revision"] == revision && ranges[1].is_null();
        is_whole.then_some(()).ok_or(ranges.to_string())
    });
    site.run("backup verify").ok().mentions(&format!("revision {revision},"));
}

#[test]
fn each_flush_is_one_request_and_a_takeover_leaves_no_gap_even_after_a_compaction() {
    let site = Site::on(Setup::members(1), Backend::S3);
    let ((proxy, proxied), client) = (site.store.proxied(), site.cluster.client());
    let mut jobs = Vec::from([(); 3].map(|()| Job::start(site.command_on(&proxied, FLAGS))));
    jobs.iter().for_each(Job::wait_until_healthy);
    let first = storing(&jobs);
    let writers = Writers::start(&site.cluster.access());
    let segments = || keys(&site.store, "changes").len();
    wait_until("segments are stored", || segments() >= 3);
    proxy.heal();
    wait_until("there are 30 more", || proxy.requests(Step::Put).len() >= 30);
    let (puts, all) = (proxy.requests(Step::Put).len(), proxy.all_requests().len());
    assert!(all < puts + puts / 2, "{:#?}", Vec::from_iter(proxy.all_requests().iter().map(|it| &it.target)));

    // The copies that stand by must follow on from a backup that they have not seen taken.
    let backup = site.create("");
    jobs.remove(first).process.kill();
    writers.wait_for_more(20);
    let acknowledged = writers.stop();
    wait_until("the watches have all", || {
        jobs.iter().all(|job| {
            job.metric("changes_stored_revision") + job.metric("changes_lag_revisions")
                >= acknowledged.last_revision() as f64
        })
    });
    client.compact(client.revision());
    wait_for_one_whole_range(&site, client.put("/after", "the takeover"));
    assert_eq!(site.ids().last().unwrap(), backup["id"].as_str().unwrap());
    assert_eq!(site.ids().len(), 2);
    storing(&jobs);
}

#[test]
fn a_copy_that_stands_by_stores_what_it_holds_when_the_cluster_is_lost() {
    let site = Site::new();
    let start =
        || Job::start(site.command("backup run --continuous --flush-interval 200ms --takeover-after 1h"));
    let jobs = [start(), start()];
    let (client, holder) = (site.cluster.client(), storing(&jobs));
    let (holder, other) = (&jobs[holder], &jobs[1 - holder]);
    let seen = client.put("/seen", "by both");
    wait_until("the other has seen it stored", || other.metric("changes_stored_revision") == seen as f64);

    holder.process.pause();
    let revision = client.put("/last", "write");
    wait_until("the other has it", || other.metric("changes_lag_revisions") == 1.0);
    let state = State::of(&client);
    // The change is packed once the auth state has been looked at, which a later write shows.
    client.put("/later", "write");
    wait_until("the other has that too", || other.metric("changes_lag_revisions") == 2.0);
    site.cluster.kill_all();
    wait_until("the store has it", || site.run("keys get latest /last").stdout.contains("write"));
    assert_eq!(state.get("/last").unwrap().mod_revision, revision);
}

#[test]
fn a_copy_that_comes_back_stands_down_and_a_lone_one_goes_on_after_a_crash() {
    let site = Site::new();
    let mut jobs = vec![Job::start(site.command(FLAGS)), Job::start(site.command(FLAGS))];
    let (client, first) = (site.cluster.client(), storing(&jobs));
    jobs[first].process.pause();
    wait_for_one_whole_range(&site, client.put("/a", "1"));
    jobs[first].process.signal(etcdplus_tests::Signal::CONT);
    // It looks at the store at once after a change of members or users, and otherwise twice a minute.
    client.call("add a role", async |mut etcd| etcd.role_add("new").await);
    assert_eq!(storing(&jobs), 1 - first);

    jobs.iter_mut().for_each(|job| drop(job.process.kill()));
    client.put("/b", "2");
    let job = Job::start(site.command(FLAGS));
    wait_for_one_whole_range(&site, client.put("/c", "3"));
    storing(&[job]);
}

#[test]
fn a_copy_that_was_held_up_mixes_nothing_into_a_cluster_that_was_put_back_meanwhile() {
    let mut site = Site::on(Setup::members(1), Backend::S3);
    let (data, old) = (site.cluster.members[0].data_dir.clone(), site.path("old"));
    site.create("");
    site.cluster.members[0].stop();
    Command::new("cp").arg("-a").arg(&data).arg(&old).run().ok();
    site.cluster.start(0, ETCD);
    let (proxy, proxied) = site.store.proxied();
    let mut held_up = Job::start(site.command_on(&proxied, FLAGS).arg("--store-retries=0"));
    held_up.wait_until_healthy();
    proxy.fail_if(|_| true, ALWAYS, HttpFault::Refuse(503, "SlowDown"));
    (0..4).for_each(|_| _ = site.cluster.client().put("/discarded", "value"));
    held_up.process.wait_for_line("changes cannot be stored");

    site.cluster.members[0].kill();
    fs::remove_dir_all(&data).and_then(|()| fs::rename(&old, &data)).unwrap();
    site.cluster.start(0, ETCD);
    let revision = site.cluster.client().put("/kept", "value");
    let _other = Job::start(site.command(FLAGS));
    wait_for_one_whole_range(&site, revision);
    proxy.heal();
    wait_until("it has given its own up", || held_up.process.stderr().contains("has stored other keys"));
    wait_for_one_whole_range(&site, site.cluster.client().put("/later", "value"));
}
