//! The records and geo packs.
