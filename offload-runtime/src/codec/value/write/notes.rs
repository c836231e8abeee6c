//! What a writer keeps beside the data.

use std::collections::BTreeSet;

use super::super::tags::{Tag, TagWriter};

/// How many new shapes of one value are worth remembering.
const MAX_NEW_SHAPES: usize = 2048;

pub(crate) trait Notes {
    /// The start of an element.
    type Mark: Copy + Default;

    #[inline]
    fn tag(&mut self, _: Tag) {}

    #[inline]
    fn replace_last_tag(&mut self, _: Tag) {}

    #[inline]
    fn repeat(&mut self, _: Tag, _count: usize) {}

    #[inline]
    fn name(&mut self, _: &'static str) {}

    #[inline]
    fn mark(&self) -> Self::Mark {
        Self::Mark::default()
    }

    /// Ends the element that began at the mark.
    #[inline]
    fn element(&mut self, _: Self::Mark) {}

    fn unproven(&mut self, claim: u64);

    /// The value cannot be read without tags, whatever its `Deserialize` does.
    fn irregular(&mut self);
}

/// Notes only whether the data alone might be misread.
#[derive(Default)]
pub(crate) struct Doubt {
    pub(crate) raised: bool,
}

impl Notes for Doubt {
    type Mark = ();

    #[inline]
    fn unproven(&mut self, _: u64) {
        self.raised = true;
    }

    #[inline]
    fn irregular(&mut self) {
        self.raised = true;
    }
}

/// Notes all that a rehearsal, or reading by name, needs.
pub(crate) struct Transcript {
    pub(crate) tags: TagWriter,
    pub(crate) unproven: BTreeSet<u64>,
    pub(crate) irregular: bool,
    /// Where the tags of each element start that brought a new shape.
    pub(crate) novel: Vec<usize>,
}

impl Transcript {
    pub(crate) fn new(for_rehearsal: bool) -> Self {
        let (unproven, novel) = Default::default();
        Self { tags: TagWriter::new(), unproven, irregular: !for_rehearsal, novel }
    }
}

impl Notes for Transcript {
    /// How many tags there were, and how many new shapes.
    type Mark = (usize, usize);

    #[inline]
    fn tag(&mut self, tag: Tag) {
        self.tags.tag(tag);
    }

    fn replace_last_tag(&mut self, tag: Tag) {
        self.tags.replace_last(tag);
    }

    fn repeat(&mut self, tag: Tag, count: usize) {
        self.tags.repeat(tag, count);
    }

    #[inline]
    fn name(&mut self, name: &'static str) {
        self.tags.name(name);
    }

    #[inline]
    fn mark(&self) -> Self::Mark {
        (self.tags.bytes().len(), self.unproven.len())
    }

    #[inline]
    fn element(&mut self, (start, novelties): Self::Mark) {
        if self.mark().1 != novelties {
            self.novel.push(start);
        }
    }

    fn unproven(&mut self, claim: u64) {
        if !self.irregular && self.unproven.insert(claim) {
            self.irregular = self.unproven.len() > MAX_NEW_SHAPES;
        }
    }

    #[inline]
    fn irregular(&mut self) {
        self.irregular = true;
    }
}
