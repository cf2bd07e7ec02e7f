//! An Agent's arguments for the CLI. The CLI runs unconfined and with the operator's login, so only
//! listed options pass, and they are written anew in a form that has one reading.

use sar_protocols::{Code, Fault, text::join};

pub struct Grammar {
    /// Separated by spaces, as are the flags.
    pub options: &'static str,
    pub flags: &'static str,
    pub abbreviations: &'static [(&'static str, &'static str)],
}

#[derive(Default)]
pub struct Arguments {
    pub words: Vec<String>,
    options: Vec<(String, Option<String>)>,
}

impl Grammar {
    pub fn parse(&self, arguments: &[String]) -> Result<Arguments, Fault> {
        if arguments.iter().any(|argument| argument.contains('\0')) {
            return Err(Fault::invalid("an argument holds a NUL character", "Remove it."));
        }
        let (mut parsed, mut rest) = (Arguments::default(), arguments.iter());
        while let Some(argument) = rest.next() {
            if !argument.starts_with('-') {
                parsed.words.push(argument.clone());
                continue;
            }
            let (name, attached) =
                argument.split_once('=').map_or((&**argument, None), |(name, it)| (name, Some(it)));
            let long = self.abbreviations.iter().find(|(short, _)| *short == name);
            let name = long.map_or(name, |(_, long)| long);
            let is_among = |names: &str| names.split_whitespace().any(|known| known == name);
            let value = if is_among(self.options) {
                let value = attached.or_else(|| rest.next().map(String::as_str));
                let missing = || Fault::invalid(format!("`{name}` has no value"), "Give it one.");
                Some(value.ok_or_else(missing)?.into())
            } else if is_among(self.flags) && attached.is_none() {
                None
            } else {
                let known =
                    join(self.options.split_whitespace().chain(self.flags.split_whitespace()));
                let message = format!("the option `{name}` is not allowed here");
                return Err(Fault::new(
                    Code::PermissionDenied,
                    message,
                    format!("Allowed: {known}."),
                ));
            };
            parsed.options.push((name.into(), value));
        }
        Ok(parsed)
    }
}

impl Arguments {
    pub fn has(&self, name: &str) -> bool {
        self.options.iter().any(|(given, _)| given == name)
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let named = self.options.iter().filter(move |(given, _)| given == name);
        named.filter_map(|(_, value)| value.as_deref())
    }

    /// The last, as the CLI has it.
    pub fn value(&self, name: &str) -> Option<String> {
        self.values(name).last().map(Into::into)
    }

    /// In place of any that were given. Without a value it is a flag.
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        self.options.retain(|(given, _)| given != name);
        self.options.push((name.into(), value.map(Into::into)));
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        let named = self.options.iter_mut().filter(|(given, _)| given == from);
        named.for_each(|(given, _)| *given = to.into());
    }

    pub fn into_list(self) -> Vec<String> {
        let options = self.options.into_iter().map(|(name, value)| match value {
            Some(value) => format!("{name}={value}"),
            None => name,
        });
        self.words.into_iter().chain(options).collect()
    }
}
