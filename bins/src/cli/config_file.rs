//! `sard.toml`. Its keys are `sard`'s long options, so each setting is declared only once.

use std::{
    any::TypeId,
    collections::BTreeMap,
    error::Error,
    ffi::OsString,
    path::{Path, PathBuf},
};

use clap::{Arg, ArgAction, ArgMatches, Command, parser::ValueSource};
use sar_protocols::{
    Fault, Issue,
    text::{clip, join, suggest},
};
use toml::{Spanned, Value};

use super::{output::table, source::read_text};

/// These choose the file, or say what to do this once.
const ONLY_OPTIONS: [&str; 4] = ["data-dir", "config", "check-config", "adopt-host"];

/// What a file says that neither an option nor a variable overrides.
#[derive(Default)]
pub struct ConfigFile {
    path: Option<PathBuf>,
    /// By key, its values as they would be typed.
    settings: BTreeMap<String, Vec<OsString>>,
}

impl ConfigFile {
    /// The one that was `named` must exist, and the `usual` one may. All of it is checked.
    pub fn read(command: &Command, named: Option<&Path>, usual: &Path) -> Result<Self, Fault> {
        let Some(path) = named.or(usual.symlink_metadata().is_ok().then_some(usual)) else {
            return Ok(Self::default());
        };
        let (text, path) = (read_text(path)?, super::absolute(path)?);
        let line = |offset| {
            format!("line {}", text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1)
        };
        let refusal = |issues| Fault::with_issues(&path.display().to_string(), issues);
        let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
            let at = line(error.span().map_or(0, |span| span.start));
            refusal(vec![Issue::new(at, error.message())])
        })?;
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|(key, _)| key.span().start);

        let (mut settings, mut issues) = (BTreeMap::new(), Vec::new());
        for (key, value) in entries {
            let (at, key) = (line(key.span().start), key.into_inner());
            match check(command, &key, value, path.parent().unwrap_or(&path)) {
                Ok(values) => drop(settings.insert(key, values)),
                Err(problem) => issues.push(Issue::new(at, problem)),
            }
        }
        if issues.is_empty() {
            Ok(Self { path: Some(path), settings })
        } else {
            Err(refusal(issues))
        }
    }

    /// Parses the command line again, with the file's settings for what is not `given` there.
    pub fn complete(
        &mut self,
        mut command: Command,
        given: &ArgMatches,
        typed: &[OsString],
    ) -> Result<ArgMatches, clap::Error> {
        let mut words = Vec::new();
        for (key, option) in keys(&command.clone()) {
            let id = option.get_id().as_str();
            if given.value_source(id).is_some_and(|source| source != ValueSource::DefaultValue) {
                self.settings.remove(key);
            }
            match self.settings.get(key).map(Vec::as_slice) {
                None => {}
                Some([]) => {
                    command = command.mut_arg(id, |option| option.num_args(0..=1));
                    words.push(format!("--{key}").into());
                }
                Some([value]) if is_switch(option) => {
                    words.extend((value == "true").then(|| format!("--{key}").into()))
                }
                Some(values) => words.extend(values.iter().map(|value| assignment(key, value))),
            }
        }
        let mut typed = typed.iter().cloned();
        command.try_get_matches_from(typed.next().into_iter().chain(words).chain(typed))
    }

    /// The settings that differ from their defaults, and where each comes from.
    pub fn explain(&self, command: &Command, matches: &ArgMatches) -> String {
        let rows = keys(command).filter_map(|(key, option)| {
            let id = option.get_id().as_str();
            let source = match matches.value_source(id)? {
                _ if self.settings.contains_key(key) => "the file".into(),
                ValueSource::EnvVariable => option.get_env()?.display().to_string(),
                ValueSource::CommandLine => format!("--{key}"),
                _ => return None,
            };
            let value = join(
                matches.get_raw(id)?.map(|value| without_credentials(&value.to_string_lossy())),
            );
            let value = if option.is_hide_env_values_set() { "(hidden)".into() } else { value };
            Some([key.into(), value, format!("from {source}")])
        });
        let verdict = match &self.path {
            Some(path) => format!("{} is valid.", path.display()),
            None => "There is no configuration file.".into(),
        };
        format!("{verdict}\n{}", table(rows)).trim_end().into()
    }
}

fn without_credentials(value: &str) -> String {
    match url::Url::parse(value) {
        Ok(url)
            if !url.username().is_empty() || url.password().is_some() || url.query().is_some() =>
        {
            format!("{}{} (the rest is hidden)", url.origin().ascii_serialization(), url.path())
        }
        _ => value.into(),
    }
}

fn keys(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    let shown = command.get_arguments().filter(|option| !option.is_hide_set());
    shown
        .filter_map(|option| Some((option.get_long()?, option)))
        .filter(|(key, _)| !ONLY_OPTIONS.contains(key))
}

fn check(
    command: &Command,
    key: &str,
    value: Value,
    folder: &Path,
) -> Result<Vec<OsString>, String> {
    let Some((_, option)) = keys(command).find(|(known, _)| *known == key) else {
        let cure = match value {
            _ if ONLY_OPTIONS.contains(&key) => format!("Pass --{key} on the command line."),
            Value::Table(_) => "The file has no sections: write `key = value`.".into(),
            _ => suggest(key, keys(command).map(|(known, _)| known)),
        };
        return Err(format!("there is no setting `{}`. {cure}", clip(key, 80)));
    };
    let values = match value {
        Value::Array(items) if is_list(option) => items,
        single => vec![single],
    };
    let each = values.into_iter().map(|value| word(option, value, folder));
    each.collect::<Result<_, _>>().map_err(|problem| format!("`{key}` {problem}"))
}

/// One value as it would be typed, once the option's own parser has taken it.
fn word(option: &Arg, value: Value, folder: &Path) -> Result<OsString, String> {
    let parser = option.get_value_parser();
    let is = |kind: TypeId| parser.type_id() == kind;
    let (is_path, is_bool) = (is(TypeId::of::<PathBuf>()), is(TypeId::of::<bool>()));
    let wants_text = is_path || (is(TypeId::of::<String>()) && !is_list(option));
    let word: OsString = match value {
        Value::Boolean(is_on) if is_bool => return Ok(is_on.to_string().into()),
        _ if is_bool => return Err("must be true or false".into()),
        Value::String(text) if is_path && !text.is_empty() => path(option, &text, folder).into(),
        Value::String(text) => text.into(),
        Value::Integer(number) if !wants_text => number.to_string().into(),
        Value::Float(number) if !wants_text => number.to_string().into(),
        Value::Array(_) => return Err("takes one value here, not a list".into()),
        other if wants_text => {
            return Err(format!("takes text in quotes, and no {}", other.type_str()));
        }
        other => return Err(format!("takes no {}", other.type_str())),
    };
    if let Some(mark) =
        option.get_value_delimiter().filter(|it| word.to_string_lossy().contains(*it))
    {
        return Err(format!(r#"cannot hold `{mark}` in a value. Write several as ["a", "b"]"#));
    }
    let alone = Command::new("sard").arg(Arg::new("it").long("it").value_parser(parser.clone()));
    let Err(error) = alone.try_get_matches_from(["sard".into(), assignment("it", &word)]) else {
        return Ok(word);
    };
    let (typed, choices) = (word.to_string_lossy(), option.get_possible_values());
    let cause = match error.source() {
        Some(cause) => cause.to_string(),
        None if choices.is_empty() => error.kind().to_string(),
        None => suggest(&typed, choices.iter().map(|choice| choice.get_name())),
    };
    let shown = if option.is_hide_env_values_set() {
        "that".into()
    } else {
        format!("{:?}", clip(&typed, 80))
    };
    Err(format!("cannot be {shown}: {cause}"))
}

/// No shell expands `~` here, and a service's working directory is nothing to start from.
fn path(option: &Arg, text: &str, folder: &Path) -> PathBuf {
    let is_program = option.get_value_names().is_some_and(|names| names[0] == "PROGRAM");
    match Path::new(text).strip_prefix("~").ok().zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None if is_program && !text.contains('/') => text.into(),
        None => folder.join(text),
    }
}

fn assignment(key: &str, value: &OsString) -> OsString {
    let mut word = OsString::from(format!("--{key}="));
    word.push(value);
    word
}

fn is_list(option: &Arg) -> bool {
    matches!(option.get_action(), ArgAction::Append)
}

fn is_switch(option: &Arg) -> bool {
    !option.get_action().takes_values()
}
