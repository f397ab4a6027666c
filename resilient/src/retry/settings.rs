//! A retry budget's settings.

use crate::outcome::config_error::ConfigError;

/// Over the last 10 s, the retries that have not succeeded may number `reserve + ratio × first attempts`.
///
/// A retry that takes the place of a first attempt, as in a batch, is free. `docs/retries.md` in the repository has the rules.
///
/// ```
/// # use resilient::BudgetConfig;
/// resilient::budget("orders").configure(BudgetConfig::new().ratio(0.1).reserve(20))?;
/// # Ok::<(), resilient::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct BudgetConfig {
    ratio: Option<f64>,
    reserve: Option<u32>,
}

impl PartialEq for BudgetConfig {
    /// A default that is spelt out equals one that is left out.
    fn eq(&self, other: &Self) -> bool {
        self.values() == other.values()
    }
}

impl Default for BudgetConfig {
    fn default() -> Self {
        Self::new()
    }
}

impl BudgetConfig {
    /// Each setting, for the log.
    #[cfg(feature = "serde")]
    pub(crate) fn described(&self) -> Vec<(&'static str, String)> {
        let (ratio, reserve) = self.values();
        vec![("ratio", ratio.to_string()), ("reserve", reserve.to_string())]
    }

    /// The defaults, which each method states.
    pub const fn new() -> Self {
        Self { ratio: None, reserve: None }
    }

    fn values(&self) -> (f64, u32) {
        (self.ratio.unwrap_or(0.1), self.reserve.unwrap_or(20))
    }

    /// The retries that each first attempt earns. From 0 to 10; default 0.1.
    pub const fn ratio(mut self, ratio: f64) -> Self {
        self.ratio = Some(ratio);
        self
    }

    /// The retries allowed whatever the traffic, so that a quiet service has some. Default 20.
    pub const fn reserve(mut self, retries: u32) -> Self {
        self.reserve = Some(retries);
        self
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let (ratio, _) = self.values();
        ConfigError::unless(
            (0.0..=10.0).contains(&ratio),
            "ratio",
            ratio,
            "from 0 to 10 (for 10%, write 0.1)",
        )
    }

    /// Each setting that it gives wins over `other`'s.
    pub(super) fn over(&self, other: &Self) -> Self {
        Self { ratio: self.ratio.or(other.ratio), reserve: self.reserve.or(other.reserve) }
    }

    pub(super) fn reserved(&self) -> u64 {
        self.values().1.into()
    }

    pub(super) fn earned_by(&self, first_attempts: u64) -> u64 {
        // The nudge undoes rounding, which leaves 0.29 × 100 just under 29.
        (self.values().0 * first_attempts as f64 + 1e-6) as u64
    }
}
