//! Taking figures in alternation with a baseline's, and reporting them.

use anyhow::Result;
use serde_json::{Value, json};

/// Something of ours, and the same of the baseline unless that is skipped.
#[derive(Clone, Copy)]
pub struct Pair<T> {
    pub ours: T,
    pub baseline: Option<T>,
}

impl<T> Pair<T> {
    pub fn map<'a, U>(&'a self, mut each: impl FnMut(&'a T) -> U) -> Pair<U> {
        Pair { ours: each(&self.ours), baseline: self.baseline.as_ref().map(each) }
    }

    /// Measures ours and the baseline in turn, so that a change in the machine's load falls on both.
    pub fn alternate<U>(&self, rounds: usize, mut measure: impl FnMut(&T) -> Result<U>) -> Result<Pair<Vec<U>>> {
        let mut samples = self.map(|_| Vec::new());
        for _ in 0..rounds {
            samples.ours.push(measure(&self.ours)?);
            if let (Some(baseline), Some(samples)) = (&self.baseline, &mut samples.baseline) {
                samples.push(measure(baseline)?);
            }
        }
        Ok(samples)
    }
}

impl Pair<Vec<f64>> {
    /// Prints a percentile of each side. Returns `ours`, `baseline`, their `ratio` and the `unit`.
    pub fn report(&self, title: &str, percent: usize, unit: &str) -> Value {
        self.map(|samples| percentile(samples, percent)).report(title, unit)
    }
}

impl Pair<f64> {
    /// Prints the figures. Returns `ours`, `baseline`, their `ratio` and the `unit`.
    pub fn report(&self, title: &str, unit: &str) -> Value {
        let Self { ours, baseline } = *self;
        let ratio = baseline.map(|baseline| ours / baseline);
        let beside = baseline.zip(ratio).map(|(baseline, ratio)| format!(", baseline {baseline:.2}, ratio {ratio:.2}"));
        println!("{title}: {ours:.2} {unit}{}", beside.unwrap_or_default());
        json!({ "ours": ours, "baseline": baseline, "ratio": ratio, "unit": unit })
    }
}

/// By nearest rank. It is not a number if there are no samples.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// A benchmark's result: the report that its target is about, with the fields of `details` beside it.
pub fn result(headline: &Value, mut details: Value) -> Value {
    for field in ["ours", "baseline", "ratio", "unit"] {
        details[field] = headline[field].clone();
    }
    details
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sides_take_turns_and_are_compared_by_nearest_rank() {
        let mut clock = 0.0;
        let mut measure = |scale: &f64| {
            clock += 1.0;
            Ok(clock * scale)
        };
        let samples = Pair { ours: 4.0, baseline: Some(1.0) }.alternate(3, &mut measure).unwrap();
        assert_eq!(samples.report("", 50, "s"), json!({ "ours": 12.0, "baseline": 4.0, "ratio": 3.0, "unit": "s" }));
        let alone = Pair { ours: 1.0, baseline: None }.alternate(3, &mut measure).unwrap();
        assert_eq!(alone.report("", 99, "s"), json!({ "ours": 9.0, "baseline": null, "ratio": null, "unit": "s" }));
    }
}
