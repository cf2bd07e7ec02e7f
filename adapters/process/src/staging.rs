//! What another machine needs in order to start a keeper: its executable, its spec and a script.

use std::{fs, io, path::Path};

use sar_actors::session::process::Exit;
use sar_protocols::Fault;
use sar_runtime::files;

use crate::{
    CLIENT_NAME, Helper, KEEPER_NAME,
    protocol::{self, Spec},
    spool::SpoolReader,
};

const SPEC: &str = "spec";
/// What the keeper itself has to complain of.
const COMPLAINTS: &str = "complaints";

/// The spec holds tokens, but no confined process can read its folder.
pub fn stage(dir: &Path, helper: &Helper, spec: &Spec) -> io::Result<String> {
    // A job may wait in its queue for longer than this version stays installed.
    let keeper = dir.join(KEEPER_NAME);
    if !keeper.exists() {
        fs::hard_link(helper.dir().join(CLIENT_NAME), &keeper)?;
    }
    files::write_durably(&dir.join(SPEC), &protocol::encode(spec))?;
    let dir =
        dir.to_str().ok_or_else(|| io::Error::other("the data directory's path is not UTF-8"))?;
    let dir = shlex::try_quote(dir).map_err(io::Error::other)?;
    Ok(format!(
        "#!/bin/sh\nexec {dir}/{KEEPER_NAME} {dir} < {dir}/{SPEC} >> {dir}/{COMPLAINTS} 2>&1\n"
    ))
}

/// Once the script no longer runs. `None` if it has left no trace.
pub fn exit(dir: &Path) -> io::Result<Option<Exit>> {
    let complaint = || {
        let said = fs::read(dir.join(COMPLAINTS)).ok().filter(|said| !said.is_empty())?;
        let why = protocol::read::<Fault>(&*said)
            .map_or_else(|_| String::from_utf8_lossy(&said).trim().into(), |it| it.message);
        Some(Exit::NeverStarted(why))
    };
    Ok(SpoolReader::exit(dir)?.or_else(complaint))
}
