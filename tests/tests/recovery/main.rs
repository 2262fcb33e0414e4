//! Operations on whole clusters: restoring, recovering, and mending members.

mod encrypted;
mod going_back;
mod healing;
mod identity;
mod kills;
mod left_out;
mod lifecycle;
mod members;
mod power;
mod restoring;
mod runbooks;
mod scene;
mod survivors;
mod trap;
mod upkeep;
mod which_history;
