//! Where a supervisor's attempts live: their records, their keepers and their enclosures.

use std::{path::PathBuf, sync::Arc};

use crate::{
    AttemptId, Engine, Error, Preference,
    anchor::Anchor,
    attempt::Origin,
    containment::{EnclosureRoot, Placement},
    keeper::ForkServer,
    store::Store,
    temp_dir::TempDir,
};

/// In the place of an attempt's id, for an enclosure that is made only to see whether it can be.
const PROBE_NAME: &str = "trial";

pub(crate) struct Workspace {
    pub(crate) store: Arc<Store>,
    pub(crate) root: EnclosureRoot,
    pub(crate) anchor: Option<Anchor>,
    pub(crate) fork_server: Arc<ForkServer>,
    pub(crate) temp_parent: Option<PathBuf>,
    pub(crate) engine: Option<Engine>,
}

impl Workspace {
    pub(crate) fn new(
        store: Arc<Store>,
        fork_server: ForkServer,
        preference: Preference,
        anchor: Option<u32>,
        temp_parent: Option<PathBuf>,
        engine: Option<Engine>,
    ) -> Result<Self, Error> {
        let probe_name = (preference != Preference::ProcessGroup).then(|| probe_name(&store));
        let root = EnclosureRoot::probe(probe_name.as_deref(), anchor)?;
        let anchor = anchor.map(Anchor::find);
        match root.probe_error() {
            Some(why) if preference == Preference::Cgroup => Err(Error::NoCgroup(why.into())),
            _ => Ok(Self {
                store,
                root,
                anchor,
                fork_server: fork_server.into(),
                temp_parent,
                engine,
            }),
        }
    }

    /// The name of an attempt's enclosure, which its processes also carry.
    pub(crate) fn name_of(&self, id: AttemptId) -> String {
        format!("{}{id}", self.store.owner_tag())
    }

    pub(crate) fn origin(&self, id: AttemptId) -> Origin {
        Origin {
            store: self.store.clone(),
            fork_server: self.fork_server.clone(),
            anchor: self.anchor,
            placement: self.placement(self.name_of(id)),
        }
    }

    /// The placements of which an enclosure exists, of those whose names `is_wanted` picks.
    pub(crate) fn existing(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Placement> {
        let names = self.root.enclosure_names().into_iter();
        names.filter(|name| is_wanted(name)).map(|name| self.placement(name)).collect()
    }

    fn placement(&self, name: String) -> Placement {
        let mut placement = self.root.placement(name);
        placement.temp_parent.clone_from(&self.temp_parent);
        placement.temp_name = Some(TempDir::name_for(&placement.name));
        placement
    }
}

impl Drop for Workspace {
    /// The fork server shares this process's cgroup, which is about to be put back as it was.
    fn drop(&mut self) {
        self.fork_server.stop();
    }
}

pub(crate) fn probe_name(store: &Store) -> String {
    store.owner_tag() + PROBE_NAME
}
