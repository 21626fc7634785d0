//! Amounts of processor time, memory and other resources.

use std::collections::BTreeMap;

use serde::Deserialize;

/// In thousandths, to which the API rounds what pods ask for and nodes offer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Quantity(u128);

impl TryFrom<String> for Quantity {
    type Error = parse_size::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (number, unit) = text
            .strip_suffix('m')
            .map_or((&*text, 1000), |milli| (milli, 1));
        Ok(Self(u128::from(parse_size::parse_size(number)?) * unit))
    }
}

/// By the resource's name.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Amounts(BTreeMap<String, Quantity>);

impl Amounts {
    const PODS: &str = "pods";

    pub fn one_pod() -> Self {
        Self([(Self::PODS.to_owned(), Quantity(1000))].into())
    }

    pub fn pods(&self) -> Option<usize> {
        usize::try_from(self.0.get(Self::PODS)?.0 / 1000).ok()
    }

    fn of(&self, name: &str) -> u128 {
        self.0.get(name).map_or(0, |quantity| quantity.0)
    }

    fn combine(&mut self, other: &Self, operation: fn(u128, u128) -> u128) {
        for (name, theirs) in &other.0 {
            let own = self.0.entry(name.clone()).or_default();
            own.0 = operation(own.0, theirs.0);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, u128::saturating_add);
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, u128::max);
    }

    /// Whether there is enough for `wanted` beside `used`. A resource that is not asked for may be overdrawn.
    pub fn covers(&self, used: &Self, wanted: &Self) -> bool {
        let mut asked = wanted.0.iter().filter(|(_, amount)| amount.0 > 0);
        asked.all(|(name, amount)| used.of(name) + amount.0 <= self.of(name))
    }
}

#[cfg(test)]
mod tests {
    use super::Quantity;

    #[test]
    fn quantities_as_the_api_writes_them() {
        for (text, thousandths) in [
            ("100m", 100),
            ("2", 2000),
            ("1k", 1_000_000),
            ("5M", 5_000_000_000),
            ("12e6", 12_000_000_000),
            ("64Mi", 67_108_864_000),
            ("1288490188800m", 1_288_490_188_800),
            ("1Ei", 1_152_921_504_606_846_976_000),
        ] {
            let quantity = Quantity::try_from(text.to_owned());
            assert_eq!(quantity, Ok(Quantity(thousandths)), "{text}");
        }
    }
}
