//! proa as a Pod on Kubernetes. Internal to proa.

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The folder of the records.
    #[arg(long)]
    data: std::path::PathBuf,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let client = kube::Client::try_from(kube::Config::incluster()?)?;
    let records = proa_records::Records::open(&options.data.join("series.db"))?;
    let mut watches = proa_control::Watches::new(client.clone());
    let (_, controllers) = proa_tuning::Tuning::new(client, records, &mut watches);
    tokio::join!(watches.run(), controllers);
    Ok(())
}
