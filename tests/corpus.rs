//! The cases of `k0s-yaml.txt`.

pub struct Case {
    pub verdict: &'static str,
    pub version: &'static str,
    pub spec: &'static str,
    pub error: &'static str,
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for line in include_str!("k0s-yaml.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
    {
        let (line, error) = line.split_once(" => ").unwrap_or((line, ""));
        let (head, spec) = line.split_at(line.find('{').unwrap());
        for (minor, version) in [(" 33", "v1.33.4+k0s.0"), (" 34", "v1.34.3+k0s.0")] {
            let verdict = head.split(' ').next().unwrap();
            cases.extend(head.contains(minor).then_some(Case {
                verdict,
                version,
                spec,
                error,
            }));
        }
    }
    cases
}
