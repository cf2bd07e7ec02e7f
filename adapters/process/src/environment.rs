//! What a child inherits: a short list of variables, and a home of its own.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use sar_actors::session::Seat;
use sar_protocols::env::{DATA_DIR, WORKFLOW_DIR, belongs_to_a_run};

/// What belongs to the machine or may hold a password, and so is never stored with a run.
const OF_THE_DAEMON: &str = "USER LOGNAME SHELL DO_NOT_TRACK SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE \
    NODE_EXTRA_CA_CERTS HTTP_PROXY HTTPS_PROXY ALL_PROXY http_proxy https_proxy all_proxy";
/// Toolchains that the user's `PATH` reaches through the real home.
const FROM_REAL_HOME: [(&str, &str); 2] =
    [("RUSTUP_HOME", ".rustup"), ("PYTHONUSERBASE", ".local")];

/// Whether a child that belongs to no run has this variable of the daemon's.
pub fn is_allow_listed(name: &str) -> bool {
    OF_THE_DAEMON.split(' ').any(|known| known == name) || belongs_to_a_run(name)
}

pub fn of(
    seat: &Seat,
    data_dir: &Path,
    helper_dir: &Path,
    also_inherited: &[String],
) -> BTreeMap<OsString, OsString> {
    let of_the_run = seat.run.environment.as_ref();
    let is_inherited = |name: &str| {
        let mut listed = OF_THE_DAEMON.split(' ').chain(also_inherited.iter().map(String::as_str));
        listed.any(|known| known == name) || (of_the_run.is_none() && belongs_to_a_run(name))
    };
    let mut vars: BTreeMap<_, _> =
        env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)).collect();
    let of_the_run = of_the_run.into_iter().flatten().filter(|(name, _)| belongs_to_a_run(name));
    vars.extend(of_the_run.map(|(name, value)| (name.into(), value.into())));
    for (name, folder) in FROM_REAL_HOME {
        if let Some(folder) =
            env::home_dir().map(|home| home.join(folder)).filter(|folder| folder.is_dir())
        {
            vars.entry(name.into()).or_insert(folder.into());
        }
    }

    let mut path = OsString::from(helper_dir);
    path.push(":");
    path.push(seat.search_path());
    // The relay is on loopback, and a proxy would be sent the session's token.
    let unproxied = env::var("NO_PROXY").or_else(|_| env::var("no_proxy")).ok();
    let unproxied =
        unproxied.into_iter().chain(["127.0.0.1,localhost".into()]).collect::<Vec<_>>().join(",");
    let own: [(_, Option<PathBuf>); 7] = [
        ("PATH", Some(path.into())),
        ("HOME", Some(seat.home())),
        ("TMPDIR", Some(seat.temporary_dir())),
        ("NO_PROXY", Some(unproxied.clone().into())),
        ("no_proxy", Some(unproxied.into())),
        (DATA_DIR, Some(data_dir.into())),
        (WORKFLOW_DIR, seat.run.workflow_dir.clone()),
    ];
    vars.extend(own.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))));
    vars
}
