//! What a run has used, and what it may use.

use std::{collections::BTreeMap, fmt, ops::AddAssign, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{input, output};
use crate::{Name, TurnId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Limit<T> {
    #[default]
    Unlimited,
    #[serde(untagged)]
    At(T),
}

input! {
    /// A limit that is left out stays as it is.
    #[derive(Copy)]
    pub struct BudgetChange {
        pub tokens: Option<Limit<u64>>,
        pub usd: Option<Limit<f64>>,
        pub turns: Option<Limit<u64>>,
        pub hours: Option<Limit<f64>>,
    }

    pub struct SetBudget {
        pub run: String,
        pub budget: BudgetChange,
    }

    /// In US dollars for a million tokens.
    #[derive(Copy)]
    pub struct Prices {
        #[schemars(range(min = 0))]
        pub input: f64,
        #[schemars(range(min = 0))]
        pub output: f64,
        /// For input that is read from the cache; by default the input's.
        #[schemars(range(min = 0))]
        pub cached: Option<f64>,
        /// For input that is written to the cache; by default the input's.
        #[schemars(range(min = 0))]
        pub cache_write: Option<f64>,
    }
}

output! {
    /// Totals for the whole run.
    #[derive(Copy, Default)]
    pub struct Budget {
        /// Input and output together.
        pub tokens: Limit<u64>,
        pub usd: Limit<f64>,
        pub turns: Limit<u64>,
        /// The time in which it was neither finished nor waiting for its user.
        pub hours: Limit<f64>,
    }

    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct Usage {
        /// With the cached ones.
        pub input_tokens: u64,
        pub output_tokens: u64,
        #[serde(skip_serializing_if = "is_zero")]
        pub cached_tokens: u64,
        #[serde(skip_serializing_if = "is_zero")]
        pub cache_write_tokens: u64,
        /// Of all the tokens that have a price, estimated ones included. Absent if none has.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub cost_usd: Option<f64>,
        /// Tokens of models without prices, which the cost leaves out.
        #[serde(skip_serializing_if = "is_zero")]
        pub unpriced_tokens: u64,
        /// Requests that were cut off or never counted, and are in neither count of tokens.
        #[serde(skip_serializing_if = "is_zero")]
        pub unknown_requests: u64,
        /// What those are taken to have used, for the budget's sake.
        #[serde(skip_serializing_if = "is_zero")]
        pub estimated_tokens: u64,
        /// The part of that which is output.
        #[serde(skip_serializing_if = "is_zero")]
        pub estimated_output_tokens: u64,
    }

    pub struct UsageReport {
        pub total: Usage,
        pub agents: BTreeMap<Name, Usage>,
        /// The turns that have used anything, oldest first.
        pub turns: Vec<TurnUsage>,
    }

    pub struct TurnUsage {
        pub turn: TurnId,
        pub agent: Name,
        pub usage: Usage,
    }
}

impl Usage {
    /// One request that nobody counted.
    pub fn unknown(estimated_tokens: u64) -> Self {
        Self { unknown_requests: 1, estimated_tokens, ..Self::default() }
    }

    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// What a budget of tokens is charged.
    pub fn charged_tokens(&self) -> u64 {
        self.tokens().saturating_add(self.estimated_tokens)
    }

    pub fn uncached_tokens(&self) -> u64 {
        self.input_tokens.saturating_sub(self.cached_tokens).saturating_sub(self.cache_write_tokens)
    }

    pub fn is_nothing(&self) -> bool {
        self.tokens() == 0 && self.unknown_requests == 0
    }

    /// The tokens that it has counted beyond `earlier`.
    pub fn beyond(self, earlier: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(earlier.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(earlier.output_tokens),
            cached_tokens: self.cached_tokens.saturating_sub(earlier.cached_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_sub(earlier.cache_write_tokens),
            ..Self::default()
        }
    }

    pub fn priced(self, prices: Option<Prices>) -> Self {
        let Some(Prices { input, output, cached, cache_write }) = prices else {
            return Self { unpriced_tokens: self.charged_tokens(), ..self };
        };
        let estimated_input = self.estimated_tokens.saturating_sub(self.estimated_output_tokens);
        let parts = [
            (self.uncached_tokens().saturating_add(estimated_input), input),
            (self.cached_tokens, cached.unwrap_or(input)),
            (self.cache_write_tokens, cache_write.unwrap_or(input)),
            (self.output_tokens.saturating_add(self.estimated_output_tokens), output),
        ];
        let cost: f64 = parts.iter().map(|(tokens, price)| *tokens as f64 * price).sum();
        Self { cost_usd: Some(cost / 1e6), ..self }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        for (sum, more) in [
            (&mut self.input_tokens, more.input_tokens),
            (&mut self.output_tokens, more.output_tokens),
            (&mut self.cached_tokens, more.cached_tokens),
            (&mut self.cache_write_tokens, more.cache_write_tokens),
            (&mut self.unpriced_tokens, more.unpriced_tokens),
            (&mut self.unknown_requests, more.unknown_requests),
            (&mut self.estimated_tokens, more.estimated_tokens),
            (&mut self.estimated_output_tokens, more.estimated_output_tokens),
        ] {
            *sum = sum.saturating_add(more);
        }
        // Rounded, or else three times 0.3 would stay below a budget of 0.9.
        let add = |sum: f64, more: f64| ((sum + more) * 1e9).round() / 1e9;
        self.cost_usd = self.cost_usd.into_iter().chain(more.cost_usd).reduce(add);
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} input", self.input_tokens)?;
        if self.cached_tokens > 0 {
            write!(f, " ({} cached)", self.cached_tokens)?;
        }
        write!(f, " and {} output tokens", self.output_tokens)?;
        match self.unknown_requests {
            0 => {}
            1 => write!(f, ", and 1 request of unknown usage")?,
            count => write!(f, ", and {count} requests of unknown usage")?,
        }
        match (self.cost_usd, self.unpriced_tokens) {
            (None, 0) => Ok(()),
            (None, _) => write!(f, "; cost unknown"),
            (Some(cost), 0) => write!(f, "; ${cost:.4}"),
            (Some(cost), tokens) => write!(f, "; ${cost:.4}, and {tokens} tokens without a price"),
        }
    }
}

impl Budget {
    pub fn with(self, change: BudgetChange) -> Self {
        Self {
            tokens: change.tokens.unwrap_or(self.tokens),
            usd: change.usd.unwrap_or(self.usd),
            turns: change.turns.unwrap_or(self.turns),
            hours: change.hours.unwrap_or(self.hours),
        }
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tokens, usd, turns, hours } = self;
        match *self == Self::default() {
            true => write!(f, "unlimited"),
            false => write!(f, "{tokens} tokens, {usd} USD, {turns} turns, {hours} hours"),
        }
    }
}

impl<T> From<Option<T>> for Limit<T> {
    fn from(limit: Option<T>) -> Self {
        limit.map_or(Self::Unlimited, Self::At)
    }
}

impl<T: fmt::Display> fmt::Display for Limit<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unlimited => f.write_str("unlimited"),
            Self::At(limit) => limit.fmt(f),
        }
    }
}

impl<T: FromStr> FromStr for Limit<T> {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Rust reads `inf` and `nan` as numbers, which JSON would send as no limit at all.
        let number = text.parse().ok().filter(|_| text.parse().is_ok_and(f64::is_finite));
        match number {
            None if text == "unlimited" => Ok(Self::Unlimited),
            number => number.map(Self::At).ok_or("give a plain number, or `unlimited`"),
        }
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
