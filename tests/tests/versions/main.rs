//! Upgrades, downgrades and the ways back from both, on real clusters.

mod binaries;
mod downgrades;
mod failures;
mod flags;
mod guards;
mod kubernetes;
mod rollbacks;
mod runbooks;
mod trial;
mod upgrades;
mod way_back;
