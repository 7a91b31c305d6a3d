//! Kubernetes quantities.

const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// The quantity's value, rounded to a whole number.
pub fn parse(text: &str) -> Option<u64> {
    let text = text.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |suffixes: &[&str], first: i32| {
        suffixes.iter().zip(first..).find(|(suffix, _)| **suffix == &text[number.len()..]).map(|(_, power)| power)
    };
    let scale =
        power(&DECIMAL, -3).map(|power| 1000f64.powi(power)).or(power(&BINARY, 1).map(|power| 1024f64.powi(power)))?;
    Some((number.parse::<f64>().ok()? * scale).round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_notation_is_read() {
        for text in ["1500000", " 1.5M\n", "1500k", "+.0015G", "15e5", "1.5E6", "1500000000m", "1464.84375Ki"] {
            assert_eq!(parse(text), Some(1_500_000), "{text}");
        }
        assert_eq!(["", "M", "10Mbit", "10 M", "inf"].map(parse), [None; 5]);
    }
}
