//! What a child inherits: a short list of the daemon's variables, and a home of its own.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use sar_actors::session::Seat;
use sar_protocols::env::{DATA_DIR, WORKFLOW_DIR};

const INHERITED: [&str; 24] = [
    "LANG",
    "LANGUAGE",
    "TZ",
    "USER",
    "LOGNAME",
    "SHELL",
    "DO_NOT_TRACK",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "LD_LIBRARY_PATH",
    "CUDA_HOME",
    "CUDA_VISIBLE_DEVICES",
    "RUSTUP_HOME",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "PYTHONUSERBASE",
];
/// Toolchains that the user's `PATH` reaches through the real home.
const FROM_REAL_HOME: [(&str, &str); 2] =
    [("RUSTUP_HOME", ".rustup"), ("PYTHONUSERBASE", ".local")];

pub fn of(
    seat: &Seat,
    data_dir: &Path,
    helper_dir: &Path,
    also_inherited: &[String],
) -> BTreeMap<OsString, OsString> {
    let is_inherited = |name: &str| {
        INHERITED.contains(&name)
            || name.starts_with("LC_")
            || also_inherited.iter().any(|also| also == name)
    };
    let mut vars: BTreeMap<_, _> =
        env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)).collect();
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
