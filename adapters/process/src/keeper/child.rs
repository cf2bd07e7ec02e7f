//! The kept process, from its start to the death of its last descendant.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::{ChildStdin, Command, Stdio},
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{
        Pid, PidfdFlags, Signal, WaitOptions, WaitStatus, pidfd_open,
        set_parent_process_death_signal, wait,
    },
};
use sar_actors::session::process::{Exit, Frame};
use sar_runtime::bounded::Bounded;

use super::{confine::Restriction, hub::Hub, job::Eviction};
use crate::{
    protocol::Spec,
    tree::{Marker, is_child_of_this_process, signal_all},
};

/// Between SIGTERM and SIGKILL.
const TIME_TO_TIDY_UP: Duration = Duration::from_secs(2);
/// A filter such as `tee` may still hold output when the process that fed it has exited.
const TIME_TO_FLUSH: Duration = Duration::from_secs(1);
/// Orphans that have exited are reaped this often.
const REAP_EVERY: Duration = Duration::from_secs(30);
const READS_AT_A_TIME: usize = 64;

type Framing = fn(Vec<u8>) -> Frame;

pub struct Kept {
    pid: Pid,
    exited: OwnedFd,
    status: Option<WaitStatus>,
    marker: Marker,
    stdin: Option<ChildStdin>,
    /// Those that are still open, each with the frame that carries its bytes.
    pipes: Vec<(File, Framing)>,
    /// Takes all their bytes, in place of frames.
    log: Option<Bounded>,
}

impl Kept {
    /// Must be called from the main thread, before there is another.
    pub fn spawn(spec: &Spec, marker: Marker) -> Result<Self, String> {
        let (program, arguments) = spec.argv.split_first().ok_or("the command is empty")?;
        let restriction = spec.confinement.as_ref().map(Restriction::prepare).transpose();
        let mut restriction =
            restriction.map_err(|error| format!("cannot confine {program}: {error}"))?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(spec.env.iter().cloned())
            .current_dir(&spec.workspace);
        // In a group of its own, a script's `kill 0` spares the keeper.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let log = spec.log.as_ref().map(|path| {
            open_log(path, spec.max_output_bytes, &mut command)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))
        });
        let log = log.transpose()?;

        let (files, links) = (spec.files.clone(), spec.links.clone());
        // SAFETY: the keeper has only one thread yet, so the forked child can find no lock held.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(move || {
                nix::sys::signal::SigSet::empty().thread_set_mask()?;
                marker.put_on_this_process()?;
                restriction.take().map_or(Ok(()), Restriction::enforce)?;
                for (path, content) in &files {
                    Path::new(path).parent().map_or(Ok(()), fs::create_dir_all)?;
                    fs::write(path, content)?;
                }
                links
                    .iter()
                    .try_for_each(|(link, target)| sar_runtime::files::relink(link, target))?;
                Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
            });
        }
        Self::start(command, marker, log)
            .map_err(|error| format!("cannot start {program}: {error}"))
    }

    fn start(
        mut command: Command,
        marker: Marker,
        log: Option<(Bounded, File)>,
    ) -> io::Result<Self> {
        let mut child = command.spawn()?;
        let pid = Pid::from_child(&child);
        let exited = pidfd_open(pid, PidfdFlags::empty())?;
        let stdout =
            child.stdout.take().map(|pipe| (OwnedFd::from(pipe).into(), Frame::Stdout as Framing));
        let stderr =
            child.stderr.take().map(|pipe| (OwnedFd::from(pipe).into(), Frame::Stderr as Framing));
        let (log, both) = log.map(|(log, pipe)| (log, (pipe, Frame::Stdout as Framing))).unzip();
        let pipes: Vec<(File, _)> = stdout.into_iter().chain(stderr).chain(both).collect();
        pipes.iter().try_for_each(|(pipe, _)| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(Self { pid, exited, status: None, marker, stdin: child.stdin.take(), pipes, log })
    }

    pub fn take_stdin(&mut self) -> Option<ChildStdin> {
        self.stdin.take()
    }

    /// Spools the output until the process ends or must be ended, then ends all that is left.
    pub fn watch(
        mut self,
        hub: &Hub,
        &Spec { grace, time_limit, .. }: &Spec,
        eviction: Option<Eviction>,
    ) -> io::Result<Exit> {
        let began = Instant::now();
        let time_left =
            || time_limit.map_or(Duration::MAX, |limit| limit.saturating_sub(began.elapsed()));
        let exit = loop {
            let patience =
                grace.saturating_sub(hub.unattended_for()).min(REAP_EVERY).min(time_left());
            let is_told_to_stop =
                self.wait_for(&[hub.stop_requested.as_fd(), self.exited.as_fd()], patience)?;
            self.spool_output(hub);
            self.reap()?;
            match self.status {
                // Even with 0, since it has been told to stop short.
                Some(_) if eviction.as_ref().is_some_and(Eviction::has_come) => {
                    break Exit::Evicted;
                }
                Some(status) => {
                    break status.exit_status().map_or(
                        Exit::Signal(status.terminating_signal().unwrap_or(0)),
                        Exit::Code,
                    );
                }
                None if is_told_to_stop => break Exit::Stopped,
                None if hub.unattended_for() >= grace => break Exit::Abandoned,
                None if time_left().is_zero() => break Exit::Overdue,
                None => {}
            }
        };
        if exit == Exit::Code(0) {
            self.spool_output(hub);
            hub.record_success();
        }
        let ended = Instant::now();
        while self.status.is_some() && !self.pipes.is_empty() && ended.elapsed() < TIME_TO_FLUSH {
            self.wait_for(&[], TIME_TO_FLUSH.saturating_sub(ended.elapsed()))?;
            self.spool_output(hub);
        }
        self.end_tree(hub)?;
        self.spool_output(hub);
        Ok(exit)
    }

    /// As a subreaper the keeper inherits every orphan, so when it has no child, there is no tree.
    fn end_tree(&mut self, hub: &Hub) -> io::Result<()> {
        let (marker, began) = (self.marker, Instant::now());
        let is_ours = |pid| marker.is_on(pid) || is_child_of_this_process(pid);
        if self.reap()? {
            signal_all(Signal::TERM, is_ours)?;
        }
        while self.reap()? {
            if began.elapsed() > TIME_TO_TIDY_UP {
                signal_all(Signal::KILL, is_ours)?;
            }
            self.wait_for(
                &[],
                (began.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_secs(1)),
            )?;
            self.spool_output(hub);
        }
        Ok(())
    }

    /// Returns whether any child is left.
    fn reap(&mut self) -> io::Result<bool> {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.pid => _ = self.status.get_or_insert(status),
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return Ok(true),
                Err(Errno::CHILD) => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Waits for output or one of `others`. Returns whether the first of those is readable.
    fn wait_for(&self, others: &[BorrowedFd], patience: Duration) -> io::Result<bool> {
        let all = others.iter().copied().chain(self.pipes.iter().map(|(pipe, _)| pipe.as_fd()));
        let mut all: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        match poll(&mut all, Timespec::try_from(patience).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {
                Ok(all.first().is_some_and(|first| !first.revents().is_empty()))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn spool_output(&mut self, hub: &Hub) {
        let mut buffer = [0; 32 << 10];
        self.pipes.retain_mut(|(pipe, frame)| {
            // More than a pipe holds, yet bounded, so that a flood cannot hide a stop request.
            for _ in 0..READS_AT_A_TIME {
                match pipe.read(&mut buffer) {
                    Ok(0) => return false,
                    // A full disk costs a job some of its log, and not its hours of work.
                    Ok(count) if let Some(log) = &mut self.log => {
                        drop(log.append(&buffer[..count]))
                    }
                    Ok(count) => hub.record(&frame(buffer[..count].into())),
                    Err(_) => break,
                }
            }
            true
        });
    }
}

/// Both streams share one pipe, so that their lines keep their order.
fn open_log(path: &Path, max_bytes: u64, command: &mut Command) -> io::Result<(Bounded, File)> {
    let log = Bounded::new(File::options().append(true).create(true).open(path)?, max_bytes)?;
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    Ok((log, OwnedFd::from(reader).into()))
}
