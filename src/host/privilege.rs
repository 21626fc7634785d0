//! The ways of becoming root. A password travels on standard input, never on a command line.

use tokio::sync::OnceCell;

use super::scripts::{ANNOUNCING_LOADER, LOADER};

/// `-k` makes sudo read the password every time, so the line is never left for the script.
const SUDO_WITH_PASSWORD: &str = "sudo -S -k -p ''";

/// How a command gets to run as root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escalation {
    Direct,
    Sudo,
    Doas,
    SudoWithPassword,
}

impl Escalation {
    /// The ways worth trying, the likeliest first. Those that need a password come last.
    pub fn in_order(user: Option<&str>) -> [Self; 4] {
        if user.is_none_or(|user| user == "root") {
            [Self::Direct, Self::Sudo, Self::Doas, Self::SudoWithPassword]
        } else {
            [Self::Sudo, Self::Doas, Self::Direct, Self::SudoWithPassword]
        }
    }

    pub fn command(self) -> String {
        match self {
            Self::Direct => LOADER.to_owned(),
            Self::Sudo => format!("sudo -n {LOADER}"),
            Self::Doas => format!("doas -n {LOADER}"),
            Self::SudoWithPassword => format!("{SUDO_WITH_PASSWORD} {ANNOUNCING_LOADER}"),
        }
    }
}

/// A command that succeeds if the password on its input is right.
pub fn password_trial() -> String {
    format!("{SUDO_WITH_PASSWORD} sh -c :")
}

/// The sudo password, asked for at most once for all hosts.
#[derive(Default)]
pub struct Password(OnceCell<Option<String>>);

impl Password {
    pub async fn get(&self) -> Option<&str> {
        self.0.get_or_init(ask_password).await.as_deref()
    }
}

async fn ask_password() -> Option<String> {
    let Ok(password) = std::env::var("MUSTER_SUDO_PASSWORD") else {
        return crate::prompt::secret("sudo password: ".to_owned()).await;
    };
    crate::secret::remember(&password);
    Some(password)
}
