//! Experiments: jobs that outlast a turn, and the monitors that follow them.

pub mod backend;
