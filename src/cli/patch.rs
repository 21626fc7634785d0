#[derive(clap::Args)]
pub struct Args {}
pub async fn run(_: Args, _: &super::Global) -> Result<(), super::Error> {
    Ok(())
}
