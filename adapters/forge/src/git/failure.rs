//! Why a transfer failed, which git tells only in words.

use sar_actors::repository::forge::Setback;
use sar_protocols::Code;

use crate::{
    failed,
    reply::{IF_MISSING, USUAL_LIMIT_WAIT},
};

/// Each phrase holds a space, so that no branch's name can be taken for it.
pub fn setback(doing: &str, complaint: &str) -> Setback {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| complaint.contains(phrase));
    let message = format!("cannot {doing}: {complaint}");
    // After a 401, git looks for other credentials, and complains of finding none.
    if says(&["could not read Username", "Authentication failed", "returned error: 401"]) {
        Setback::Refused(format!("cannot {doing}: the forge does not accept the token"))
    } else if says(&["Push to create is not enabled"]) {
        // Gitea's 403 for a repository that does not exist, which no new login would cure.
        failed(Code::NotFound, message, IF_MISSING)
    } else if says(&["returned error: 403", "refusing to allow"]) {
        Setback::Refused(message)
    } else if says(&["returned error: 429"]) {
        Setback::RateLimited { wait: USUAL_LIMIT_WAIT }
    } else if says(&["' not found", "returned error: 404", "returned error: 30"]) {
        failed(Code::NotFound, message, IF_MISSING)
    } else if says(&["returned error: 413"]) {
        failed(Code::ValidationFailed, message, "Raise the forge's limit on the size of a request.")
    } else if says(&["hook declined", "push declined"]) && !says(&["Internal Server Error"]) {
        failed(Code::Conflict, message, "Meet or lift the forge's rule, and try again.")
    } else if says(&["exists; cannot create", "refname conflict", "directory file conflict"]) {
        failed(Code::Conflict, message, "Name no branch as if it were another's folder.")
    } else if says(&["No space left", "quota exceeded"]) {
        failed(Code::DiskFull, message, "Free some disk space.")
    } else {
        Setback::Unreachable(message)
    }
}
