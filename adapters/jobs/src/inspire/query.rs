//! The calls of the CLI that only read, and that end by themselves.

use sar_protocols::{Code, Fault, text::join};

use super::{arguments::Grammar, workload::KINDS};

const ABOUT_WORKLOADS: &str = "list status logs events instances metrics quota";
const OTHERS: [(&str, &str); 6] = [
    ("account", "context current permissions"),
    ("dataset", "list show tags"),
    ("image", "list detail"),
    ("model", "list status versions"),
    ("project", "list detail"),
    ("resources", "availability policy usage"),
];

const GRAMMAR: Grammar = Grammar {
    options: "--workspace --project --group --status --keyword --limit --pick --tail --head \
        --instance --window --type --reason --metric --start --end --source",
    flags: "--all --active --include-empty --include-cpu --workload-level --no-plot --help",
    abbreviations: &[("-n", "--limit")],
};

pub fn read_only(arguments: &[String]) -> Result<Vec<String>, Fault> {
    let mut call = GRAMMAR.parse(arguments)?;
    let word = |index: usize| call.words.get(index).cloned().unwrap_or_default();
    let (noun, verb) = (word(0), word(1));
    let nouns = KINDS.into_iter().map(|kind| (kind, ABOUT_WORKLOADS)).chain(OTHERS);
    let Some((_, verbs)) = nouns.clone().find(|(known, _)| *known == noun) else {
        let hint = format!("Start with one of: {}.", join(nouns.map(|(noun, _)| noun)));
        return Err(Fault::new(Code::PermissionDenied, format!("`{noun}` is not allowed"), hint));
    };
    let is_help = call.has("--help") && matches!(&*verb, "" | "create");
    if !is_help && !verbs.split(' ').any(|known| known == verb) {
        let verbs = join(verbs.split(' '));
        let hint = format!("Use {verbs}; or sii_submit_experiment and experiment_cancel.");
        let message = format!("`{noun} {verb}` is not among the commands that only read");
        return Err(Fault::new(Code::PermissionDenied, message, hint));
    }
    // For logs it opens a shell in a notebook.
    if call.has("--source") && noun != "image" {
        return Err(Fault::new(
            Code::PermissionDenied,
            "`--source` is for images",
            "Leave it out.",
        ));
    }
    // Or it writes a picture to this machine.
    if verb == "metrics" {
        call.set("--no-plot", None);
    }
    Ok(call.into_list())
}
