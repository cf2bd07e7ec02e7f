//! Child processes that outlive the daemon. Each runs under a keeper, which confines it, owns its
//! whole tree, spools its output and records its exit.

mod attachment;
mod environment;
mod helper;
mod keeper;
mod keepers;
mod links;
mod locks;
mod notify;
mod placed;
mod protocol;
mod spool;
mod staging;
mod tree;
mod window;

pub use environment::is_allow_listed;
pub use helper::{CLIENT_NAME, Helper, KEEPER_NAME};
pub use keeper::{can_confine, close_inherited_descriptors, keeper_main};
pub use keepers::{KeeperOptions, Keepers};
pub use locks::KernelLocks;
pub use notify::NotifyCommand;
