//! What providers of one protocol disagree on, and only a model's name tells.

/// OpenAI's reasoning models refuse `max_tokens`, and most other servers ignore its successor.
pub fn wants_max_completion_tokens(model: &str) -> bool {
    let mut letters = model.chars();
    model.starts_with("gpt-") && !model.starts_with("gpt-oss")
        || letters.next() == Some('o') && letters.next().is_some_and(|c| c.is_ascii_digit())
}

/// OpenAI's older models refuse to be asked for encrypted reasoning.
pub fn never_reasons(model: &str) -> bool {
    model.starts_with("gpt-3") || model.starts_with("gpt-4")
}

/// Claude takes an effort from version 4.6 on. Earlier ones, and its imitators, take a budget.
pub fn thinks_adaptively(model: &str) -> bool {
    let Some((_, rest)) = model.split_once("claude") else { return false };
    // A date is no part of the version.
    let mut numbers =
        rest.split(['-', '.', '@']).filter_map(|word| word.parse::<u8>().ok()).take(2);
    numbers.next().is_none_or(|major| (major, numbers.next().unwrap_or(0)) >= (4, 6))
}
