//! What the operator's webhook or command is sent.

use super::{Status, Usage, output};
use crate::{RunId, Timestamp};

output! {
    pub struct Notification {
        /// The same in every delivery of it.
        pub id: String,
        /// Absent in a test.
        pub run: Option<RunId>,
        pub title: String,
        pub status: Status,
        /// What the run needs, or else why it was completed.
        pub reason: String,
        pub hint: String,
        pub needs_user: bool,
        /// Absent if the run cannot be read.
        pub usage: Option<Usage>,
        pub at: Timestamp,
        /// All that in one line, escaped for a chat.
        pub text: String,
    }

    pub struct Deliveries {
        pub deliveries: Vec<Delivery>,
    }

    pub struct Delivery {
        pub target: String,
        pub problem: Option<String>,
    }
}
