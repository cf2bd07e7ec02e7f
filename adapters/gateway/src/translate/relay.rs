//! One reply on its way from the upstream to the client.

use sar_protocols::api::Usage;

use super::{
    Trouble,
    reply::{Draft, Flow, Mode, Reader},
    sse::Events,
};

pub const MAX_REPLY_BYTES: usize = 64 << 20;

/// Feed it the upstream's bytes, and send the client what [`Self::take_output`] gives.
pub struct Relay {
    reader: Box<dyn Reader>,
    draft: Draft,
    events: Events,
    ending: Option<Result<(), Trouble>>,
}

impl Relay {
    pub(super) fn new(reader: Box<dyn Reader>, draft: Draft) -> Self {
        Self { reader, draft, events: Events::default(), ending: None }
    }

    pub fn is_passthrough(&self) -> bool {
        self.draft.mode() == Mode::Watch
    }

    /// A piece of an event stream, which may break anywhere.
    pub fn push(&mut self, chunk: &[u8]) {
        self.events.push(chunk);
        while self.ending.is_none()
            && let Some(event) = self.events.next()
        {
            let flow = match event.data {
                [] => Ok(Flow::GoesOn),
                data => self.reader.event(&String::from_utf8_lossy(data), &mut self.draft),
            };
            if self.draft.mode() == Mode::Watch {
                // The proxy asked for the usage, and a client that did not may choke on it.
                if flow != Ok(Flow::UsageOnly) || self.draft.reply.wants_usage {
                    self.draft.out.extend_from_slice(event.bytes);
                    self.draft.reply.passed_events += 1;
                }
                // What only the proxy cannot read is the client's business.
                let is_reported = |trouble: &Trouble| !trouble.is_unreadable();
                self.ending = flow.map_or_else(
                    |trouble| Some(trouble).filter(is_reported).map(Err),
                    |flow| (flow == Flow::Ended).then_some(Ok(())),
                );
                continue;
            }
            match flow {
                Ok(Flow::Ended) => self.finish(),
                Ok(_) => {}
                Err(trouble) => self.fail(trouble),
            }
        }
        if self.events.pending_bytes() + self.reply_bytes() > MAX_REPLY_BYTES {
            self.fail(Self::too_large());
        }
    }

    /// The upstream has closed its event stream.
    pub fn close(&mut self) {
        // Some leave out the blank line after their last event.
        if self.events.lacks_only_its_end() {
            self.push(b"\n\n");
        }
        match self.ending {
            Some(_) => {}
            None if self.reader.may_end() => self.finish(),
            None => self.fail(Trouble::cut_short()),
        }
    }

    /// A reply that is no event stream.
    pub fn whole(&mut self, body: &[u8]) {
        match self.reader.whole(&String::from_utf8_lossy(body), &mut self.draft) {
            Err(trouble) if !(self.is_passthrough() && trouble.is_unreadable()) => {
                return self.fail(trouble);
            }
            _ => self.finish(),
        }
        if self.is_passthrough() {
            self.draft.out = body.into();
        }
    }

    /// Ends a stream with the client's own error event, unless it has ended.
    pub fn fail(&mut self, trouble: Trouble) {
        if self.ending.is_none() {
            let Draft { writer, reply, out, .. } = &mut self.draft;
            writer.fail(reply, &trouble, out);
            self.ending = Some(Err(trouble));
        }
    }

    pub fn pulse(&mut self) {
        self.draft.tell(|writer, reply, out| writer.pulse(reply, out));
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.draft.out)
    }

    pub fn output_bytes(&self) -> usize {
        self.draft.out.len()
    }

    pub fn has_called(&self, tool: &str) -> bool {
        self.draft.reply.calls().any(|call| call.name == tool)
    }

    pub fn ending(&self) -> Option<&Result<(), Trouble>> {
        self.ending.as_ref()
    }

    /// Absent unless the upstream has given its final count.
    pub fn usage(&self) -> Option<Usage> {
        self.draft.reply.usage
    }

    pub fn content_bytes(&self) -> usize {
        self.draft.content_bytes
    }

    /// Text, reasoning and the arguments of calls.
    pub fn reply_bytes(&self) -> usize {
        self.draft.reply_bytes()
    }

    pub fn early_input_tokens(&self) -> u64 {
        self.draft.reply.early_input_tokens
    }

    pub fn too_large() -> Trouble {
        Trouble::outage(format!("the upstream's reply exceeds {} MiB", MAX_REPLY_BYTES >> 20))
    }

    fn finish(&mut self) {
        if let Err(trouble) = self.draft.finish() {
            return self.fail(trouble);
        } else if self.draft.mode() == Mode::Collect {
            self.draft.out = self.draft.writer.whole(&self.draft.reply).to_string().into();
        }
        self.ending = Some(Ok(()));
    }
}
