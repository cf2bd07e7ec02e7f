//! The records and geo packs.

use sar_runtime::documents::Pack;

pub fn standard() -> Vec<Pack> {
    Vec::new()
}
