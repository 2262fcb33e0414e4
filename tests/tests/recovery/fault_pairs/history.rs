//! Lives a cluster's life up to its end, and keeps the copies that the faults need.

use std::fs;
use std::path::{Path, PathBuf};

use etcdplus_tests::{Cluster, Command, Layout, Setup, Site, State, auth, wait_until};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::faults::Origin;
use super::plan::{Auth, Blow, Plan};
use super::truth::{Subject, Truth};
use super::writes::Writer;

/// Begins each key of the other cluster.
pub(super) const FOREIGN: &str = "/foreign/";

/// A cluster that has ended.
pub(super) struct History {
    pub(super) cluster: Cluster,
    pub(super) site: Site,
    pub(super) truth: Truth,
    /// Its disks name its ports, which stay reserved.
    _other_cluster: Option<Cluster>,
}

impl History {
    pub(super) fn live(plan: &Plan, random: &mut SmallRng) -> Self {
        let cluster = setup(plan, plan.members).start(plan.etcd);
        let needs_another = plan.blows.iter().any(|blow| blow.fault.origin() == Some(Origin::OtherCluster));
        let other_cluster = needs_another.then(|| other_cluster(plan, &cluster, random));
        let mut writer = Writer::begin(&cluster, random);
        writer.write_anything();
        set_auth(plan.auth, &cluster, &mut writer);
        let site = Site::of(&cluster);
        let run = |words: &str, writer: &mut Writer| {
            site.run(words).ok();
            writer.client = cluster.client_of(cluster.leader());
            writer.note(None);
            writer.truth.note_backups(&site.store());
        };

        if plan.restores {
            run("backup create", &mut writer);
            writer.write_only_keys();
            keep(Origin::BeforeRestore, plan, &cluster, &site);
            writer.truth.note_logs(&cluster);
            run("restore latest", &mut writer);
            writer.truth.restored_at = writer.truth.last().revision;
        }
        writer.write_anything();
        if plan.compacts_early {
            writer.compact();
        }
        if plan.backs_up_early {
            run("backup create", &mut writer);
        }
        writer.write_only_keys();
        keep(Origin::Older, plan, &cluster, &site);
        writer.write_anything();
        if plan.backs_up_late {
            run("backup create", &mut writer);
        }
        make_leader(&cluster, plan.last_leader);
        writer.client = cluster.client_of(plan.last_leader);
        if plan.follower_lags {
            flush(&cluster);
            cluster.members[(plan.last_leader + 1) % plan.members].kill();
        }
        writer.write_anything();
        if plan.compacts_late {
            writer.compact();
        }
        writer.truth.state = State::of(&writer.client);
        flush(&cluster);
        // After a kill, these may be in the logs alone.
        writer.write_only_keys();
        if plan.backs_up_at_the_end {
            site.run("backup create").ok();
            writer.truth.note_backups(&site.store());
        }

        let mut truth = writer.truth;
        drop(writer.client);
        end(plan, &cluster);
        truth.note_logs(&cluster);
        keep(Origin::OtherMember, plan, &cluster, &site);
        if plan.removes_store {
            fs::remove_dir_all(site.store()).unwrap();
        }
        Self { cluster, site, truth, _other_cluster: other_cluster }
    }
}

/// The data directory or the store that a blow takes its files from.
pub(super) fn kept_for(blow: &Blow, layout: &Layout) -> PathBuf {
    layout.dir().join(format!("kept-{}-{}", blow.member, blow.fault.is_of_the_store()))
}

/// Sparse, since a WAL is mostly zeros.
pub(super) fn copy(from: &Path, to: &Path) {
    Command::new("cp").args(["-a", "--sparse=always"]).arg(from).arg(to).run().ok();
}

/// Has each running member commit all that was acknowledged to its database.
pub(super) fn flush(layout: &Layout) {
    for client in layout.running().into_iter().map(|member| layout.client_of(member)) {
        client.revision();
        client.call("hash", async |mut etcd| etcd.hash().await);
    }
}

pub(super) fn make_leader(layout: &Layout, member: usize) {
    let id = layout.member_id(member);
    wait_until(&format!("m{member} leads"), || {
        let leader = layout.leader();
        if leader != member {
            _ = layout.client_of(leader).try_call(async |mut etcd| etcd.move_leader(id).await);
        }
        leader == member
    });
}

fn setup(plan: &Plan, members: usize) -> Setup {
    let mut setup = Setup::members(members);
    if members > 1 {
        setup = setup.flag("--heartbeat-interval=50").flag("--election-timeout=1000");
    }
    if plan.snapshots_often { setup.flag("--snapshot-count=15") } else { setup }
}

fn set_auth(wanted: Auth, layout: &Layout, writer: &mut Writer) {
    if wanted == Auth::Never {
        return;
    }
    auth::enable_auth(layout);
    for login in [auth::ROOT, auth::LIMITED] {
        writer.truth.note_password(login.user, login.password);
    }
    let leader = layout.leader();
    if wanted == Auth::OnAndOffAgain {
        layout.client_of(leader).call("auth disable", async |mut etcd| etcd.auth_disable().await);
    }
    writer.client = layout.client_of(leader);
    writer.note(Some(Subject::Auth));
}

fn keep(origin: Origin, plan: &Plan, layout: &Layout, site: &Site) {
    flush(layout);
    for blow in plan.blows.iter().filter(|blow| blow.fault.origin() == Some(origin)) {
        let (member, kept) = (&layout.members[blow.member], kept_for(blow, layout));
        if blow.fault.is_of_the_store() {
            copy(&site.store(), &kept);
        } else if origin == Origin::OtherMember {
            copy(&layout.members[blow.peer].data_dir, &kept);
        } else {
            member.pause();
            copy(&member.data_dir, &kept);
            member.resume();
        }
    }
}

/// Has fewer revisions than the cluster under test, or more.
fn other_cluster(plan: &Plan, own: &Layout, random: &mut SmallRng) -> Cluster {
    let other = setup(plan, if random.random_bool(0.5) { 1 } else { 3 }).start(plan.etcd);
    let (client, site) = (other.client(), Site::of(&other));
    for number in 0..random.random_range(20..200) {
        client.put(format!("{FOREIGN}{}", number % 30), "foreign");
    }
    flush(&other);
    if plan.blows.iter().any(|blow| blow.fault.is_of_the_store()) {
        site.run("backup create").ok();
    }
    other.kill_all();
    for blow in plan.blows.iter().filter(|blow| blow.fault.origin() == Some(Origin::OtherCluster)) {
        let disk = other.members[blow.member % other.members.len()].data_dir.clone();
        copy(&if blow.fault.is_of_the_store() { site.store() } else { disk }, &kept_for(blow, own));
    }
    other
}

fn end(plan: &Plan, layout: &Layout) {
    if plan.ends_gracefully {
        // A leader that stops earlier waits for a successor.
        layout.followers().into_iter().for_each(|member| layout.members[member].stop());
        layout.running().into_iter().for_each(|member| layout.members[member].stop());
    }
    layout.kill_all();
}
