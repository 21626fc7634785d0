//! The Corefile that k0s gives CoreDNS.

use std::time::Duration;

/// CoreDNS looks at its file at most 38 s apart, and then takes a moment to start on it.
pub const RELOAD_TIME: Duration = Duration::from_secs(45);

/// The Corefile with a lame duck period; `None` unless it has k0s's own `health` line, which has none.
///
/// Without one CoreDNS exits at SIGTERM, while the proxies still send it lookups.
pub fn with_lame_duck(corefile: &str) -> Option<String> {
    const OWN: &str = "\n    health\n";
    const PROLONGED: &str = "\n    health {\n      lameduck 5s\n    }\n";
    corefile
        .contains(OWN)
        .then(|| corefile.replacen(OWN, PROLONGED, 1))
}
