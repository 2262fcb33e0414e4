//! What `backup run --listen` serves: the metrics, the health, and a page for people.

mod document;
mod timeline;

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Utc;
use etcdplus_backup::job::{Monitor, join_metrics};
use etcdplus_backup::monitoring::{self, Pages};
use etcdplus_backup::protection::Protection;
use etcdplus_base::{FleetCluster, Result};
use parking_lot::Mutex;

use crate::{escape, secrets};

type Row = (Arc<FleetCluster>, Arc<Monitor>);

pub(crate) enum Board {
    /// With the cluster's name.
    One(String, Arc<Monitor>),
    Fleet(Mutex<BTreeMap<String, Row>>),
}

impl Board {
    pub(crate) fn serve(self: &Arc<Self>, address: Option<&str>) -> Result<()> {
        let bound = address.map(|address| monitoring::serve(address, self.clone())).transpose()?;
        bound.inspect(|bound| tracing::info!("serving /healthz and /metrics on {bound}"));
        Ok(())
    }

    /// With no monitor, the cluster is taken off.
    pub(crate) fn set(&self, cluster: &Arc<FleetCluster>, monitor: Option<Arc<Monitor>>) {
        let Self::Fleet(clusters) = self else { return };
        let mut clusters = clusters.lock();
        // A file that comes back has a new job before its old one has ended.
        let is_own = clusters.get(&cluster.name).is_none_or(|(shown, _)| Arc::ptr_eq(shown, cluster));
        match monitor.filter(|_| is_own) {
            Some(monitor) => drop(clusters.entry(cluster.name.clone()).and_modify(|shown| shown.1 = monitor)),
            None if is_own => drop(clusters.remove(&cluster.name)),
            None => {}
        }
    }

    /// It shows as unprotected until its job has looked.
    pub(crate) fn add(&self, cluster: &Arc<FleetCluster>) {
        if let Self::Fleet(clusters) = self {
            let monitor = Arc::new(Monitor::without_job(&cluster.name));
            clusters.lock().insert(cluster.name.clone(), (cluster.clone(), monitor));
        }
    }

    fn each<T>(&self, ask: impl Fn(&str, &Monitor) -> T) -> Vec<T> {
        match self {
            Self::One(name, monitor) => vec![ask(name, monitor)],
            Self::Fleet(clusters) => {
                let clusters = Vec::from_iter(clusters.lock().values().cloned());
                clusters
                    .iter()
                    .map(|(cluster, monitor)| cluster.enter(|| ask(&cluster.name, monitor)))
                    .collect()
            }
        }
    }
}

impl Pages for Board {
    fn metrics(&self) -> String {
        let texts = self.each(|_, monitor| monitor.metrics_text());
        if matches!(self, Self::One(..)) { texts.concat() } else { join_metrics(&texts) }
    }

    fn problems(&self) -> Vec<String> {
        let each = self.each(|name, monitor| {
            let about = if matches!(self, Self::One(..)) { String::new() } else { format!("{name}: ") };
            let line = |problem: &String| escape::one_line(&secrets::hide(&format!("{about}{problem}")));
            Vec::from_iter(monitor.problems().iter().map(line))
        });
        if each.is_empty() { vec!["the folder holds no cluster file".to_owned()] } else { each.concat() }
    }

    fn page(&self, query: &str) -> Option<String> {
        let mut clusters = self.each(|name, monitor| monitor.protection(name));
        Protection::sort_worst_first(&mut clusters);
        Some(document::render(&clusters, query, Utc::now()))
    }
}
