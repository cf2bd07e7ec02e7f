//! Where the keeper's threads meet: the spool, and the daemons that follow it.

use std::{
    collections::HashSet,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    process::ChildStdin,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::net::{SendFlags, send};
use sar_actors::session::process::Frame;
use subtle::ConstantTimeEq;

use crate::{
    protocol::{self, Request},
    spool::{Fate, SpoolWriter},
};

const HELLO_BYTES: u64 = 1024;
const HELLO_PATIENCE: Duration = Duration::from_secs(10);

type Inputs = mpsc::Sender<(Vec<u8>, bool)>;

pub struct Hub {
    state: Mutex<State>,
    /// Readable once a daemon has asked for a stop.
    pub stop_requested: PipeReader,
    request_stop: PipeWriter,
}

struct State {
    spool: SpoolWriter,
    accepted_inputs: HashSet<String>,
    daemons: Vec<Arc<UnixStream>>,
    last_attended: Instant,
}

impl Hub {
    pub fn new(spool: SpoolWriter) -> io::Result<Self> {
        let (stop_requested, request_stop) = io::pipe()?;
        let state = State {
            spool,
            accepted_inputs: HashSet::new(),
            daemons: Vec::new(),
            last_attended: Instant::now(),
        };
        Ok(Self { state: Mutex::new(state), stop_requested, request_stop })
    }

    pub fn record(&self, frame: &Frame) {
        self.state.lock().record(frame);
    }

    pub fn record_success(&self) {
        self.state.lock().spool.record_fate(Fate::Succeeded);
    }

    /// Records the last frame. The lock is never given back, so that nothing can follow it.
    pub fn finish(&self, frame: &Frame) {
        let mut state = self.state.lock();
        state.record(frame);
        state.spool.record_fate(Fate::Ended);
        std::mem::forget(state);
    }

    pub fn unattended_for(&self) -> Duration {
        let state = self.state.lock();
        if state.daemons.is_empty() { state.last_attended.elapsed() } else { Duration::ZERO }
    }

    pub fn serve(
        self: &Arc<Self>,
        listener: UnixListener,
        token: String,
        stdin: Option<ChildStdin>,
    ) {
        let (inputs, queued) = mpsc::channel();
        thread::spawn(move || feed(stdin, &queued));
        let hub = self.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (hub, token, inputs) = (hub.clone(), token.clone(), inputs.clone());
                thread::spawn(move || hub.attend(Arc::new(socket), &token, &inputs));
            }
        });
    }

    fn attend(&self, socket: Arc<UnixStream>, expected: &str, inputs: &Inputs) -> io::Result<()> {
        socket.set_read_timeout(Some(HELLO_PATIENCE))?;
        match protocol::read((&*socket).take(HELLO_BYTES))? {
            Request::Hello { token, from }
                if token.as_bytes().ct_eq(expected.as_bytes()).into() =>
            {
                self.state.lock().spool.drop_before(from);
                socket.set_read_timeout(None)?
            }
            _ => return Ok(()),
        }
        self.state.lock().daemons.push(socket.clone());
        nudge(&socket);

        while let Ok(request) = protocol::read(&*socket) {
            match request {
                Request::Input { key, bytes, then_close } => {
                    let mut state = self.state.lock();
                    if state.accepted_inputs.insert(key.clone()) {
                        state.record(&Frame::Input(key));
                        // Refused only when stdin is closed, and then there is nobody to read it.
                        let _ = inputs.send((bytes, then_close));
                    }
                }
                Request::Stop => (&self.request_stop).write_all(&[0])?,
                Request::Hello { .. } => {}
            }
        }
        let mut state = self.state.lock();
        state.daemons.retain(|other| !Arc::ptr_eq(other, &socket));
        state.last_attended = Instant::now();
        Ok(())
    }
}

impl State {
    fn record(&mut self, frame: &Frame) {
        self.spool.append(frame);
        self.daemons.iter().for_each(|daemon| nudge(daemon));
    }
}

fn nudge(daemon: &UnixStream) {
    // When the socket is full, the daemon has nudges enough waiting.
    let _ = send(daemon, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
}

/// On a thread of its own, since a process need never read its stdin.
fn feed(stdin: Option<ChildStdin>, inputs: &mpsc::Receiver<(Vec<u8>, bool)>) -> Option<()> {
    let mut stdin = stdin?;
    loop {
        let (bytes, then_close) = inputs.recv().ok()?;
        stdin.write_all(&bytes).ok().filter(|()| !then_close)?;
    }
}
