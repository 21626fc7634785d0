//! The ways of becoming root. A password travels on standard input, never on a command line.

use tokio::sync::OnceCell;

use super::scripts::LOADER;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Direct,
    Sudo,
    Doas,
    SudoWithPassword,
}

impl Way {
    /// The ways worth trying, the likeliest first. Those that need a password come last.
    pub fn in_order(probably_root: bool) -> [Self; 4] {
        if probably_root {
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
            // `-k` makes sudo read the password every time, so the line is never left for the script.
            Self::SudoWithPassword => format!("sudo -S -k -p '' {LOADER}"),
        }
    }
}

/// The sudo password, asked for at most once for all hosts.
#[derive(Default)]
pub struct Password(OnceCell<Option<String>>);

impl Password {
    pub async fn get(&self) -> Option<&str> {
        let ask = || async {
            match std::env::var("MUSTER_SUDO_PASSWORD") {
                Ok(password) => {
                    Some(password).inspect(|password| crate::secret::remember(password))
                }
                Err(_) => crate::prompt::secret("sudo password: ".to_owned()).await,
            }
        };
        self.0.get_or_init(ask).await.as_deref()
    }
}
