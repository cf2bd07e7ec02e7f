//! Errors inside the crate, which become a [`Fault`] at the port.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use sar_protocols::{Code, Fault, OrFault};

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    Refused(Fault),
    Io(io::Error),
    /// Git data is missing or malformed, so trying again will not help.
    Damaged(String),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Refused(fault)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<gix::Error> for Error {
    fn from(error: gix::Error) -> Self {
        if let Some(fault) = error.downcast_any_ref::<Fault>() {
            return Self::Refused(fault.clone());
        }
        let causes: Vec<_> = error.iter_errors().map(ToString::to_string).collect();
        let causes = causes.join(": ");
        match error.downcast_any_ref::<io::Error>().map(io::Error::kind) {
            None | Some(io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) => {
                Self::Damaged(causes)
            }
            Some(kind) => Self::Io(io::Error::new(kind, causes)),
        }
    }
}

/// For our callbacks, whose errors come back out of gix as what they were.
impl From<Error> for gix::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(fault) => Self::from_error(fault),
            Error::Io(error) => Self::from_error(error),
            Error::Damaged(cause) => Self::from_boxed(cause.into()),
        }
    }
}

pub fn not_found(message: impl Into<String>, hint: &str) -> Error {
    Fault::new(Code::NotFound, message, hint).into()
}

/// Reads damaged data as absent, for a rescue that saves whatever is left.
pub fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Damaged(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// Runs one operation of a port. A parser that panics on an Agent's bytes fails only this call.
pub fn attempt<T>(
    doing: &str,
    dir: &Path,
    work: impl FnOnce() -> Result<T>,
) -> std::result::Result<T, Fault> {
    let outcome = catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::Damaged("its Git data is malformed".into())));
    let doing = format_args!("{doing} {}", dir.display());
    match outcome {
        Ok(value) => Ok(value),
        Err(Error::Refused(fault)) => Err(fault),
        Err(Error::Io(error)) => Err(error).or_fault(doing),
        Err(Error::Damaged(cause)) => Err(Fault::new(
            Code::IntegrityFailed,
            format!("cannot {doing}: {cause}"),
            "Run `git fsck --strict` there, and repair or drop what it names.",
        )),
    }
}
