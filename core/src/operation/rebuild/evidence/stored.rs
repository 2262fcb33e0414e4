//! What the store holds of the cluster. It is unpacked only when the disks leave a question open.

use std::cell::OnceCell;

use crate::Result;
use crate::backup::Source;
use crate::operation::Site;
use crate::operation::runner::Image;

pub(super) struct Stored<'a> {
    site: &'a Site,
    /// The newest point.
    pub source: &'a Source,
    image: OnceCell<Result<Image>>,
}

impl<'a> Stored<'a> {
    pub(super) fn new(site: &'a Site, source: &'a Source) -> Self {
        Self { site, source, image: OnceCell::new() }
    }

    pub(super) fn revision(&self) -> i64 {
        self.source.revision().unwrap_or(0)
    }

    pub(super) fn image(&self) -> &Result<Image> {
        self.image.get_or_init(|| Image::of_source(self.site, self.source))
    }

    pub(super) fn into_image(self) -> Result<Image> {
        self.image.into_inner().unwrap_or_else(|| Image::of_source(self.site, self.source))
    }

    /// The backup that the newest point starts from, and its name. Changes have no raft index, so a log can only
    /// go on from this. If it cannot be read, `image` says why.
    pub(super) fn full_backup(&self) -> Option<(Image, String)> {
        let source = Source::stored(self.site.repository.as_ref()?, self.source.manifest()?.clone());
        Some((Image::of_source(self.site, &source).ok()?, source.to_string()))
    }
}
