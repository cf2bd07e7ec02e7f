//! OpenAI's Chat Completions.

mod read_reply;
mod read_request;
mod write_reply;
mod write_request;

use super::Codec;

pub(super) const CODEC: Codec = Codec {
    read_request: read_request::read,
    write_request: write_request::write,
    reader: || Box::<read_reply::ReplyReader>::default(),
    writer: || Box::<write_reply::ReplyWriter>::default(),
};
