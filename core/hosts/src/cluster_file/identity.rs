//! Whether endpoints and a store, wherever they came from, are those of the cluster that the file describes.

use etcdplus_base::{Context, Finding, Guard, Id, Result, parallel};
use etcdplus_client::{ClusterIdentity, Connector, address};
use etcdplus_disk::database::Member;
use url::Url;

use super::{ClusterFile, MemberSpec};

/// What an endpoint says of itself.
struct Answer<'a> {
    endpoint: &'a str,
    cluster_id: Id,
    /// Empty if it will not list them.
    members: Vec<Member>,
}

impl ClusterFile {
    /// Refuses endpoints that a flag or a variable has put in place of the file's, if they lead to another cluster.
    /// An endpoint that does not answer passes, since it cannot be written to either.
    pub fn check_given_endpoints(&self, context: &Context, connector: &Connector) -> Result<()> {
        let is_listed =
            |endpoint: &&String| self.connect.endpoints.iter().any(|own| address(own) == address(endpoint));
        let given: Vec<String> =
            connector.endpoints().iter().filter(|one| !is_listed(one)).cloned().collect();
        let answers = ask(connector, &given);
        // A loopback address is the same on every host, so it says little of an endpoint that is elsewhere.
        let is_proven = |answer: &Answer<'_>| self.shared_peers(answer).iter().any(|url| !is_loopback(url));
        if answers.iter().all(is_proven) {
            return Ok(());
        }
        let own = ask(connector, &self.connect.endpoints);
        let is_foreign = |answer: &&Answer<'_>| match own.is_empty() {
            _ if is_proven(answer) => false,
            true => self.shared_peers(answer).is_empty(),
            false => own.iter().all(|own| own.cluster_id != answer.cluster_id),
        };
        let remedy = "leave out --endpoints and --kubeadm, and run `unset ETCDCTL_ENDPOINTS ETCDPLUS_KUBEADM`; \
                      or give that cluster's own file";
        context.enforce_and_warn(answers.iter().find(is_foreign).map(|answer| self.refuse(answer, remedy)))
    }

    /// Does what `check_given_endpoints` does, and requires the file's own client URLs to lead to its members.
    pub fn check_endpoints(&self, context: &Context, connector: &Connector) -> Result<()> {
        self.check_given_endpoints(context, connector)?;
        if self.members.is_empty() {
            return Ok(());
        }
        let is_used = |url: &&String| connector.endpoints().iter().any(|used| address(used) == address(url));
        let used: Vec<String> = self.connect.endpoints.iter().filter(is_used).cloned().collect();
        let answers = ask(connector, &used);
        let foreign =
            answers.iter().find(|answer| is_other_cluster(&self.members, &answer.members, connector));
        let remedy = "correct its client-url, or run this on a host from which that leads to the member";
        context.enforce_and_warn(foreign.map(|answer| self.refuse(answer, remedy)))
    }

    /// The name of the member at this client URL.
    pub fn member_at(&self, client_url: &str) -> Option<&str> {
        self.members.iter().find(|member| member.client_url == client_url).map(|member| member.name.as_str())
    }

    pub fn identity(&self) -> ClusterIdentity {
        identity_of(&self.members)
    }

    fn shared_peers(&self, answer: &Answer<'_>) -> Vec<String> {
        ClusterIdentity::of(None, &answer.members)
            .shared_peer_urls(&self.identity())
            .map(str::to_owned)
            .collect()
    }

    fn refuse(&self, answer: &Answer<'_>, remedy: &str) -> Finding {
        let (Answer { endpoint, cluster_id, .. }, path) = (answer, self.path.display());
        let message = format!(
            "{endpoint} is a member of cluster {cluster_id}, which is not the one that {path} describes"
        );
        Guard::OtherCluster.blocker(message, remedy)
    }
}

fn identity_of(specs: &[MemberSpec]) -> ClusterIdentity {
    ClusterIdentity::at(specs.iter().map(|spec| (spec.name.as_str(), spec.peer_url.as_str())))
}

/// `members` are those that a running cluster lists. A lone member passes with a peer URL that a restore got wrong.
pub fn is_other_cluster(specs: &[MemberSpec], members: &[Member], connector: &Connector) -> bool {
    let is_misplaced = |spec: &MemberSpec| matches!(members, [member] if member.name == spec.name && spec.listens_in_place_of(member, connector));
    !identity_of(specs).may_describe(&ClusterIdentity::of(None, members)) && !specs.iter().any(is_misplaced)
}

/// Leaves out the endpoints that do not answer. Neither call needs a quorum.
fn ask<'a>(connector: &Connector, endpoints: &'a [String]) -> Vec<Answer<'a>> {
    let answer = |endpoint: &'a String| {
        let member = connector.connect(endpoint).ok()?;
        let cluster_id = member.status().ok()?.cluster_id;
        Some(Answer { endpoint, cluster_id, members: member.members().unwrap_or_default() })
    };
    parallel::map(endpoints, answer).into_iter().flatten().collect()
}

fn is_loopback(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        Some(url::Host::Domain(name)) => name == "localhost",
        None => true,
    })
}
