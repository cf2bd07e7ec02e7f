//! Git LFS pointers, which stand for content that is kept elsewhere.

use gix::bstr::ByteSlice;
use sha2::{Digest, Sha256};

const MAX_POINTER_BYTES: usize = 1024;

pub fn is_pointer(content: &[u8]) -> bool {
    content.len() <= MAX_POINTER_BYTES && content.starts_with(b"version https://git-lfs.")
}

pub fn stands_for(pointer: &[u8], content: &[u8]) -> bool {
    is_pointer(pointer) && {
        let hex: String =
            Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect();
        pointer.lines().any(|line| line.strip_prefix(b"oid sha256:") == Some(hex.as_bytes()))
    }
}
