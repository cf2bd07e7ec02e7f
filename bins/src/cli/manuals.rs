//! Shell completions and man pages.

use std::path::PathBuf;

use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;
use sar_protocols::{Fault, OrFault};
use serde_json::json;

use super::{Context, arguments::Sarctl, output::Exit, sard::Sard};

#[derive(Subcommand)]
pub enum Manuals {
    /// Prints a shell's completion script
    Completions {
        shell: Shell,
        /// That for sard, instead of sarctl
        #[arg(long)]
        sard: bool,
    },
    /// Writes the man pages of sarctl and sard to a folder, such as ~/.local/share/man/man1
    Man { dir: PathBuf },
}

pub fn execute(context: &Context, command: Manuals) -> Result<Exit, Fault> {
    match command {
        Manuals::Completions { shell, sard } => {
            let mut program = if sard { Sard::command() } else { Sarctl::command() };
            let (name, mut script) = (program.get_name().to_owned(), Vec::new());
            clap_complete::generate(shell, &mut program, name, &mut script);
            let script = String::from_utf8_lossy(&script);
            Ok(context.output.show(&json!({"script": script}), |_| script.trim_end()))
        }
        Manuals::Man { dir } => {
            let write = || {
                std::fs::create_dir_all(&dir)?;
                clap_mangen::generate_to(Sarctl::command(), &dir)?;
                clap_mangen::generate_to(Sard::command(), &dir)
            };
            let dir = dir.display().to_string();
            write().or_fault(format_args!("write man pages to {dir}"))?;
            Ok(context
                .output
                .show(&json!({"dir": dir}), |_| format!("Wrote the man pages to {dir}.")))
        }
    }
}
