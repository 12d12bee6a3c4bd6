//! The settings, which a reload replaces under the running agent.

use std::sync::Arc;

use tokio::sync::watch;

use crate::config::Settings;

#[derive(Clone)]
pub struct LiveSettings(watch::Sender<Arc<Settings>>);

impl LiveSettings {
    pub(crate) fn new(settings: Settings) -> Self {
        Self(watch::Sender::new(settings.into()))
    }

    pub fn get(&self) -> Arc<Settings> {
        self.0.borrow().clone()
    }

    /// Returns the keys of the settings that differ and cannot change without a restart.
    pub(crate) fn reload(&self, new: Settings) -> Vec<&'static str> {
        let (settings, kept) = self.get().reloaded(new);
        self.0.send_replace(settings.into());
        kept
    }
}
