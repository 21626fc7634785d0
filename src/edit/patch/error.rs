//! Why an edit could not be made.

use crate::k0s::flags::FlagError;

#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error(
        "not valid YAML before its variables are filled in, which is how patch has to read it: {0}"
    )]
    Syntax(String),
    #[error("the value that was given on the command line is not valid YAML: {0}")]
    Argument(String),
    #[error(
        "`{0}` is not a path; write one like spec.hosts[0].ssh.port, with quotes around a key that has dots"
    )]
    Path(String),
    #[error("`{path}`: {problem}")]
    Unreachable { path: String, problem: &'static str },
    #[error(transparent)]
    Flag(#[from] FlagError),
    #[error("this edit cannot be made without disturbing the file's layout; make it by hand")]
    Layout,
    #[error(
        "the file stops in a `|` block, whose value would gain a newline; end its last line, or write `|-`"
    )]
    OpenBlock,
    #[error("no document in it is a k0sctl `Cluster`")]
    NoCluster,
}
