//! Text as people save and type it.

use std::{borrow::Cow, fmt::Display};

use crate::Fault;

/// Reads UTF-8, or UTF-16 with a byte order mark, into text with `\n` line ends.
pub fn decode(bytes: &[u8]) -> Result<String, Fault> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.replace("\r\n", "\n")),
        (text, ..) => {
            let line = text.split('\n').take_while(|l| !l.contains(['\u{fffd}', '\0'])).count() + 1;
            Err(Fault::invalid(format!("line {line} is not UTF-8 text"), "Save the file as UTF-8."))
        }
    }
}

/// The first `limit` characters, with an ellipsis if there were more.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

pub fn join(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The known word that `typed` most likely stands for.
pub fn near_miss<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |word: &str| clip(word, 80).to_lowercase().replace(['_', '-'], "");
    let typed = fold(typed);
    let tolerance = (typed.chars().count() / 3).clamp(1, 3);
    known
        .into_iter()
        .map(|word| (strsim::osa_distance(&typed, &fold(word)), word))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, word)| word)
}

/// A sentence that names the near miss, or else the choices.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 24;
    let known: Vec<_> = known.into_iter().collect();
    match near_miss(typed, known.iter().copied()) {
        Some(word) => format!("Did you mean `{word}`?"),
        None if known.is_empty() => "There is none to choose from.".into(),
        None if known.len() > LISTED => format!("Choose from: {}, …", join(&known[..LISTED])),
        None => format!("Choose from: {}.", join(known)),
    }
}
