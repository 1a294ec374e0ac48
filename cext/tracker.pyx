# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Tracks clusters across time slices.

The assignment kernel matches tracks to clusters. An unmatched track shares the cluster that contains it, and an
unmatched cluster is added to the track that contains it. Each event of a shared cluster is assigned to the track with
the highest likelihood. An occluded track keeps its velocity and shape.
"""

import numpy as np

from mothtrap.kernels.assignment import match

from libc.math cimport fabsf, logf
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from compiler cimport hot
from core cimport CORE_SAMPLES, Core, find_core
from event cimport MAX_CLUSTERS, MAX_POINTS, SLICE_US, SLICES, Cluster, Point, Sample
from motion cimport Moments, Covariance, add_moments, add_point, centre_moments, compensate_motion
from track cimport *

cdef enum:
    MAX_TRACKS = 128
    UNASSIGNED = -1
    NEW_CORE = -2
    MIN_CORE_SLICES = 3

cdef double MAX_COST = 14, MIN_Z_SCORE = 4.5


cdef inline float get_offset_ms(int64_t middle_us, const Point* point) noexcept nogil:
    return <int32_t>(point.t - middle_us) * <float>0.001


cdef void sum_points(const Point* points, int size, int64_t middle_us, Moments* total) noexcept nogil:
    cdef Moments sums = Moments(0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
    cdef int i
    for i in range(size):
        add_point(&sums, points[i].x, points[i].y, get_offset_ms(middle_us, &points[i]))
    total[0] = sums


cdef hot assign_points(const Point* points, int size, int64_t middle_us, Track track, int track_index, float gate,
                      float* best, int32_t* owners) noexcept nogil:
    cdef Py_ssize_t i
    cdef float distance, likelihood
    cdef bint is_better
    for i in range(size):
        distance = compute_point_distance2(&track, track.inverse_gate, points[i].x, points[i].y,
                                           get_offset_ms(middle_us, &points[i]))
        likelihood = track.log_density - distance * <float>0.5
        is_better = (distance < gate) & (likelihood > best[i])
        best[i], owners[i] = likelihood if is_better else best[i], track_index if is_better else owners[i]


cdef class Tracker:
    cdef readonly int64_t shed_event_count
    cdef Track tracks[MAX_TRACKS]
    cdef Moments sums[MAX_CLUSTERS]
    cdef Moments moments[MAX_CLUSTERS]
    cdef int cluster_track[MAX_CLUSTERS]  # the track that a cluster is matched to or lies in
    cdef Moments track_sums[MAX_TRACKS]
    cdef int track_event_counts[MAX_TRACKS]
    cdef int32_t owners[MAX_CLUSTERS][MAX_POINTS]
    cdef int sole_owner[MAX_CLUSTERS]
    cdef double[::1] costs
    cdef int count, width, height
    cdef int64_t last_id, middle_us
    cdef const Point* points
    cdef Point* out
    cdef Sample* samples
    cdef Py_ssize_t point_count, sample_count

    def __init__(self, int width, int height):
        self.width, self.height, self.costs = width, height, np.empty(MAX_TRACKS * MAX_CLUSTERS)

    @property
    def active_ids(self):
        return [get_tracklet_id(&self.tracks[i]) for i in range(self.count) if not self.tracks[i].is_terminated]

    def terminate_track(self, int64_t tracklet_id):
        for i in range(self.count):
            self.tracks[i].is_terminated |= get_tracklet_id(&self.tracks[i]) == tracklet_id

    def update(self, const Point[::1] points, const Cluster[::1] clusters, int64_t start_us, Point[::1] out,
            Sample[::1] samples):
        """`out` is as long as `points`, and `samples` holds 2,560 rows. Return the sample count."""
        cdef int first = 0, stop = 0, index, previous_count, i
        self.points, self.out, self.samples = &points[0], &out[0], &samples[0]
        self.point_count = self.sample_count = 0
        with nogil:
            for index in range(SLICES):
                while stop < clusters.shape[0] and clusters[stop].slice == index:
                    stop += 1
                self.middle_us, previous_count = start_us + index * SLICE_US + SLICE_US // 2, 0
                for i in range(self.count):
                    self.tracks[previous_count] = self.tracks[i]
                    previous_count += predict_track(&self.tracks[previous_count], self.width, self.height)
                self.count = previous_count
                memset(self.track_sums, 0, sizeof(Moments) * previous_count)
                memset(self.track_event_counts, 0, sizeof(int) * previous_count)
                self.associate_clusters(&clusters[0] + first, stop - first)
                self.associate_unmatched(&clusters[0] + first, stop - first)
                for i in range(stop - first):
                    self.split_cluster(&clusters[first + i], i)
                self.finish_slice(&clusters[0] + first, stop - first, previous_count)
                first = stop
        return self.sample_count

    cdef int associate_clusters(self, const Cluster* clusters, int size) except -1 nogil:
        cdef int i, j
        cdef bint is_ambiguous = False
        for j in range(size):
            sum_points(&self.points[clusters[j].start], clusters[j].stop - clusters[j].start, self.middle_us,
                       &self.sums[j])
            self.moments[j], self.cluster_track[j] = centre_moments(self.sums[j]), UNASSIGNED
            for i in range(self.count):
                self.costs[i * size + j] = compute_association_cost(&self.tracks[i], &self.moments[j],
                                                                    clusters[j].events)
                if self.costs[i * size + j] < MAX_COST:
                    is_ambiguous |= self.cluster_track[j] != UNASSIGNED or self.tracks[i].cluster != UNASSIGNED
                    self.cluster_track[j], self.tracks[i].cluster = i, j
        if is_ambiguous:
            memset(self.cluster_track, UNASSIGNED, sizeof(self.cluster_track))
            for i in range(self.count):
                self.tracks[i].cluster = UNASSIGNED
            with gil:
                rows, columns = match(np.ndarray((self.count, size), float, self.costs.base), MAX_COST)
                for i, j in zip(rows.tolist(), columns.tolist()):
                    self.cluster_track[j], self.tracks[i].cluster = i, j
        return 0

    cdef void associate_unmatched(self, const Cluster* clusters, int size) noexcept nogil:
        cdef int i, j
        cdef float best, distance
        cdef Track* track
        cdef const Moments* m
        for i in range(self.count):
            track, best = &self.tracks[i], 9
            if track.hit_count < 2 or track.cluster != UNASSIGNED and clusters[track.cluster].events > track.events / 8:
                continue
            for j in range(size):
                m = &self.moments[j]
                distance = compute_cluster_distance2(track, compensate_motion(m, 0, 0), m.x, m.y, m.t)
                if distance < best and clusters[j].events > track.events / 2:
                    best, track.cluster = distance, j
        for j in range(size):
            m, best = &self.moments[j], 3
            if self.cluster_track[j] != UNASSIGNED:
                continue
            for i in range(self.count):
                distance = compute_point_distance2(&self.tracks[i], self.tracks[i].inverse_gate, m.x, m.y, m.t)
                if distance < best:
                    best, self.cluster_track[j] = distance, i
            if self.cluster_track[j] != UNASSIGNED and clusters[j].events > 20:
                track = &self.tracks[self.cluster_track[j]]
                track.split_score = min(track.split_score + 2, 8)
                if track.split_score >= 4 and track.cluster != UNASSIGNED:  # two objects have separated
                    track.hit_count, self.cluster_track[j] = min(track.hit_count, CONFIRMED), UNASSIGNED

    cdef int find_candidate_tracks(self, int cluster, int* candidates) noexcept nogil:
        """List the tracks associated with `cluster`, oldest first, and merge fragments into their parents."""
        cdef int i, k, size = 0
        cdef Track* track
        for i in range(self.count):
            track = &self.tracks[i]
            if track.cluster != cluster and self.cluster_track[cluster] != i:
                continue
            for k in range(size):
                if not track.is_terminated and is_fragment_of(track, &self.tracks[candidates[k]]):
                    merge_fragment(&self.tracks[candidates[k]], track)
            candidates[size] = i
            size += not track.is_terminated
        for i in range(size):
            for k in range(size):
                if i != k:
                    self.tracks[candidates[i]].interference += compute_interference(&self.tracks[candidates[i]],
                                                                                    &self.tracks[candidates[k]])
        return size

    cdef void split_cluster(self, const Cluster* cluster, int j) noexcept nogil:
        cdef int candidates[MAX_TRACKS]
        cdef float best[MAX_POINTS]
        cdef int i, size = cluster.stop - cluster.start, unassigned_count = 0
        cdef int candidate_count = self.find_candidate_tracks(j, candidates)
        cdef const Point* points = &self.points[cluster.start]
        cdef int32_t* owners = self.owners[j]
        cdef Track* track
        cdef bint is_growing, is_split = False
        cdef float noise_density = logf(2 * cluster.noise + <float>1e-9)  # a track must explain a point better
        for i in range(size):
            best[i], owners[i] = noise_density, UNASSIGNED
        for i in range(candidate_count):
            track = &self.tracks[candidates[i]]
            is_growing = candidate_count == 1 and (track.hit_count < CONFIRMED or is_entering(track))
            assign_points(points, size, self.middle_us, track[0], candidates[i], 18 if is_growing else 11, best, owners)
        for i in range(candidate_count):
            is_split |= self.split_core(candidates[i], points, size, owners)
        for i in range(size):
            unassigned_count += owners[i] == UNASSIGNED
        cdef float fraction = <float>unassigned_count / size
        if fraction > 0.14 and fraction * cluster.z_score > MIN_Z_SCORE:
            for i in range(candidate_count):
                self.tracks[candidates[i]].interference += fraction * fraction
            self.start_track(points, size, owners, UNASSIGNED, fraction * cluster.events)
        self.sole_owner[j] = candidates[0] if candidate_count == 1 and not unassigned_count + is_split else UNASSIGNED
        if self.sole_owner[j] != UNASSIGNED:
            add_moments(&self.track_sums[candidates[0]], &self.sums[j])
            self.track_event_counts[candidates[0]] += cluster.events
            return
        for i in range(size):
            if owners[i] != UNASSIGNED:
                add_point(&self.track_sums[owners[i]], points[i].x, points[i].y,
                          get_offset_ms(self.middle_us, &points[i]))
                self.track_event_counts[owners[i]] += points[i].weight

    cdef bint split_core(self, int index, const Point* points, int size, int32_t* owners) noexcept nogil:
        """Start a track from a sudden, dense core in track `index`, or shrink the track to a persistent core."""
        cdef Track* track = &self.tracks[index]
        cdef float size_px = get_size_px(track), radius = 0.55 * size_px, ms, dx, dy
        cdef float[CORE_SAMPLES] x, y
        cdef int i, count = 0, stride = size // CORE_SAMPLES + 1
        if size_px < 6 or self.count == MAX_TRACKS:
            return False
        for i in range((size + stride - 1) // stride):
            ms = get_offset_ms(self.middle_us, &points[i * stride])
            x[count] = points[i * stride].x - track.motion.vx * ms
            y[count] = points[i * stride].y - track.motion.vy * ms
            count += owners[i * stride] == index
        if count < 6:
            return False
        cdef Core core = find_core(x, y, count, radius)
        cdef float events = core.fraction * count * stride * points[0].weight
        cdef bint is_sudden = events > 2.5 * track.events and core.fraction > 0.65 and track.hit_count >= CONFIRMED
        track.core_count = (track.core_count + 1) * (size_px < 22 and core.fraction >= 0.4 and core.ring_ratio <= 0.25)
        if not is_sudden and track.core_count < MIN_CORE_SLICES:
            return False
        cdef Moments m = Moments(0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
        for i in range(size):
            if owners[i] == index:
                ms = get_offset_ms(self.middle_us, &points[i])
                dx, dy = points[i].x - track.motion.vx * ms - core.x, points[i].y - track.motion.vy * ms - core.y
                if dx * dx + dy * dy < 2 * radius * radius:
                    add_point(&m, points[i].x, points[i].y, ms)
                    owners[i] = NEW_CORE if is_sudden else index
                elif not is_sudden:
                    owners[i] = UNASSIGNED
        track.core_count = 0
        if is_sudden:
            self.start_track(points, size, owners, NEW_CORE, events)
            self.tracks[self.count - 1].parent_id = 0
        else:
            m = centre_moments(m)
            track.motion.x, track.motion.y, track.events = core.x, core.y, events
            track.shape = compensate_motion(&m, track.motion.vx, track.motion.vy)
            update_gate(track)
        return True

    cdef void start_track(self, const Point* points, int size, int32_t* owners, int owner, float events) noexcept nogil:
        """Create a track from the points that have `owner`."""
        cdef int i
        cdef Moments m = Moments(0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
        cdef Track* track = &self.tracks[0] + self.count
        if self.count == MAX_TRACKS:
            self.shed_event_count += <int64_t>events
            return
        self.track_sums[self.count], self.track_event_counts[self.count] = m, 0
        for i in range(size):
            if owners[i] == owner:
                owners[i] = self.count
                add_point(&m, points[i].x, points[i].y, get_offset_ms(self.middle_us, &points[i]))
        m = centre_moments(m)
        self.last_id += 1
        track[0] = create_track(self.last_id, &m, events)
        for i in range(self.count):
            if not track.parent_id and not self.tracks[i].is_terminated and are_close(track, &self.tracks[i]):
                track.parent_id = self.tracks[i].id
        self.count += 1

    cdef void finish_slice(self, const Cluster* clusters, int cluster_count, int previous_count) noexcept nogil:
        """Update the tracks, and write out their samples and their points."""
        cdef Py_ssize_t next_point[MAX_TRACKS]
        cdef int i, j, owner, size
        for i in range(self.count):
            next_point[i] = self.point_count
            self.point_count += <Py_ssize_t>self.track_sums[i].n
            if self.track_sums[i].n < 2 or self.track_event_counts[i] < self.tracks[i].events / 20:
                mark_missed(&self.tracks[i])
            else:
                self.write_sample(i, i < previous_count, next_point[i])
        for j in range(cluster_count):
            owner, size = self.sole_owner[j], clusters[j].stop - clusters[j].start
            if owner != UNASSIGNED:
                memcpy(&self.out[next_point[owner]], &self.points[clusters[j].start], size * sizeof(Point))
                next_point[owner] += size
                continue
            for i in range(size):
                owner = self.owners[j][i]
                if owner != UNASSIGNED:
                    self.out[next_point[owner]] = self.points[clusters[j].start + i]
                    next_point[owner] += 1

    cdef void write_sample(self, int index, bint is_existing, int first_point) noexcept nogil:
        cdef Track* track = &self.tracks[index]
        cdef Moments m = centre_moments(self.track_sums[index])
        cdef bint is_near_parent = False
        cdef int i, neighbour_count = -1
        cdef float radius_px = 3 * get_size_px(track) + 40
        for i in range(self.count):
            neighbour_count += (fabsf(self.tracks[i].motion.x - track.motion.x) < radius_px
                                and fabsf(self.tracks[i].motion.y - track.motion.y) < radius_px)
        if is_existing:
            update_track(track, &m, self.track_event_counts[index])
        for i in range(index if track.parent_id else 0):
            is_near_parent |= self.tracks[i].id == track.parent_id and are_close(track, &self.tracks[i])
        track.parent_id *= is_near_parent
        cdef float vx = track.motion.vx, vy = track.motion.vy
        cdef Covariance spread = compensate_motion(&m, vx, vy)
        self.samples[self.sample_count] = Sample(
            get_tracklet_id(track), self.middle_us, m.x - vx * m.t, m.y - vy * m.t, vx, vy,
            spread.xx, spread.xy, spread.yy,
            self.track_event_counts[index], first_point, self.point_count, is_mixed(track), is_near_parent,
            neighbour_count)
        self.sample_count += 1


def gather_track_points(const Point[::1] points, Sample[::1] samples):
    """Return (tracklet ID, first sample, stop sample, copied point bytes) for `samples` sorted by tracklet."""
    cdef Py_ssize_t first = 0, stop, i, size, total
    cdef unsigned char[::1] track_bytes
    tracks = []
    while first < samples.shape[0]:
        stop, total = first, 0
        while stop < samples.shape[0] and samples[stop].track == samples[first].track:
            total += samples[stop].stop - samples[stop].start
            stop += 1
        track_bytes, total = np.empty(total * sizeof(Point), np.uint8), 0
        for i in range(first, stop):
            size = samples[i].stop - samples[i].start
            memcpy(&track_bytes[total * sizeof(Point)], &points[samples[i].start], size * sizeof(Point))
            samples[i].start, samples[i].stop, total = total, total + size, total + size
        tracks.append((samples[first].track, first, stop, track_bytes.base))
        first = stop
    return tracks
