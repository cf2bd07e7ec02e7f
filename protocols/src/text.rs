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

const SIZE_UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/// Such as `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    match (bytes.max(1).ilog2() as usize / 10).min(SIZE_UNITS.len() - 1) {
        0 => format!("{bytes} B"),
        unit => format!("{:.1} {}", bytes as f64 / (1u64 << (10 * unit)) as f64, SIZE_UNITS[unit]),
    }
}

/// Reads `512`, `64M`, `64MB` or `1.5 GiB`, all in powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let spells = |known: &&str| {
        let forms = [known.to_string(), known.replace('i', ""), known.replace(['i', 'B'], "")];
        forms.iter().any(|form| form.eq_ignore_ascii_case(unit.trim()))
    };
    match (number.trim().parse::<f64>(), SIZE_UNITS.iter().position(spells)) {
        (Ok(number), Some(unit)) if number >= 0.0 => {
            Ok((number * 1024f64.powi(unit as i32)) as u64)
        }
        _ => Err("give a size such as 500M or 2G".into()),
    }
}
