//! `framewarden lock` and `framewarden unlock`

use anyhow::Result;
use framewarden_proto::rqd::{
    RqdStaticLockRequest, RqdStaticUnlockRequest, rqd_interface_client::RqdInterfaceClient,
};

use super::{connection::Connection, json, show};
use crate::units::Cores;

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many cores [default: all]
    #[arg(long, value_name = "N")]
    cores: Option<Cores>,

    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn lock(args: Args) -> Result<u8> {
    let request = RqdStaticLockRequest { cores: args.hundredths() };
    let call = |channel| async move { RqdInterfaceClient::new(channel).lock(request).await };
    args.connection.target.call_once(call).await?;
    args.show_cores().await
}

pub(super) async fn unlock(args: Args) -> Result<u8> {
    let request = RqdStaticUnlockRequest { cores: args.hundredths() };
    let call = |channel| async move { RqdInterfaceClient::new(channel).unlock(request).await };
    args.connection.target.call_once(call).await?;
    args.show_cores().await
}

impl Args {
    /// The agent takes more than it has for all of them.
    fn hundredths(&self) -> i32 {
        self.cores.unwrap_or(Cores::ALL).hundredths()
    }

    async fn show_cores(&self) -> Result<u8> {
        let host = self.connection.target.host().await?;
        self.connection.print(|| json::host(&host), || show::locks(&host))
    }
}
