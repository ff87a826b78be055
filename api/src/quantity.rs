//! Kubernetes' quantities. The API server respells them: `1024Mi` comes back as `1Gi`.

pub(crate) const CURE: &str = "must be a Kubernetes quantity, which has no B and no space: use 1Gi \
    for 1GB, 512Mi for 512MB, and 500m for half a CPU";
pub(crate) const TOO_SMALL_CURE: &str = "memory counts in bytes, and m means a \
    thousandth of one: use 512Mi for 512 megabytes";

/// None if it is no quantity.
pub fn value(quantity: &str) -> Option<f64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let suffix = quantity.strip_prefix(number)?;
    let decimal = (-3..).zip(["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let binary = (1..).zip(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]);
    let (base, (power, _)): (f64, _) = (decimal.map(|unit| (1000.0, unit)))
        .chain(binary.map(|unit| (1024.0, unit)))
        .find(|(_, (_, unit))| *unit == suffix)?;
    Some(number.parse::<f64>().ok()? * base.powi(power))
}

/// To the nearest whole number.
pub fn bytes(quantity: &str) -> Option<u64> {
    Some(value(quantity)?.round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_kubernetes_spellings_are_read() {
        let read = ["1Gi", "1.5k", "1288490188800m", "2e3", "7"].map(bytes);
        assert_eq!(read, [1 << 30, 1500, 1_288_490_189, 2000, 7].map(Some));
        assert_eq!(["1GB", "1K", "1gi", "1 Gi", "Gi", "", "inf"].map(bytes), [None; 7]);
    }
}
