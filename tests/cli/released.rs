//! The flags and the stamps that are released.

use std::path::Path;

use super::Desk;

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");

#[test]
fn every_released_flag_is_accepted_with_or_without_its_value() {
    let desk = Desk::new();
    for line in include_str!("../released/flags.txt").lines() {
        let (command, flags) = line.split_once(": ").unwrap();
        for flag in flags.split(' ') {
            match flag.strip_suffix('=') {
                Some(flag) => {
                    let error = desk.fails(&format!("{command} {flag}"));
                    assert!(error.contains("a value is required"), "{flag}: {error}");
                }
                None => assert!(
                    desk.ok(&format!("{command} {flag} --help"))
                        .contains("Usage")
                ),
            }
        }
    }
}

/// A stamp that differs would restart its host on the first apply of a new muster.
#[test]
fn every_kind_of_input_gets_its_released_stamp() {
    let released = Path::new(RELEASED);
    for name in ["every-input", "dynamic"] {
        let desk = Desk::new();
        for file in ["notes.txt", &format!("stamps/{name}.yaml")] {
            desk.write(file, &std::fs::read_to_string(released.join(file)).unwrap());
        }
        let mut stamps = Vec::new();
        for path in desk
            .ok(&format!("render -c stamps/{name}.yaml --out r"))
            .lines()
        {
            let text = desk.read(path);
            if let Some(stamp) = text
                .lines()
                .find(|line| line.starts_with("MUSTER_REVISION="))
            {
                stamps.push(format!("{}:{stamp}\n", path.strip_prefix("r/").unwrap()));
            }
        }
        stamps.sort();
        let wanted = std::fs::read_to_string(released.join(format!("stamps/{name}.txt")));
        assert_eq!(stamps.concat(), wanted.unwrap());
    }
}

#[test]
fn a_flag_without_effect_is_an_error_unless_k0sctl_has_it() {
    let desk = Desk::new();
    for line in [
        "restart --force",
        "plan --dry-run",
        "status --default-timeout=1m",
        "validate --debug",
        "reset --k0s-version=v1.34.3+k0s.0",
        "rebuild --no-drain",
        "history --concurrency=1",
        "version --no-redact",
        "init --from-inventory=hosts",
    ] {
        assert!(desk.fails(line).contains("unexpected argument"), "{line}");
    }
}
