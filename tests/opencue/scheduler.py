"""A stand-in for Cuebot's report service and its list of shows, made of OpenCue's classes."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from opencue_proto import report_pb2, report_pb2_grpc, show_pb2, show_pb2_grpc


class Scheduler(report_pb2_grpc.RqdReportInterfaceServicer, show_pb2_grpc.ShowInterfaceServicer):
    """Acknowledges every report, and keeps it."""

    def __init__(self):
        self.boots, self.statuses, self.completions = [], [], []
        self.shows = []

    def serve(self, cleanup):
        """Listens on loopback until `cleanup` closes, and returns the port."""
        server = grpc.server(ThreadPoolExecutor(4))
        report_pb2_grpc.add_RqdReportInterfaceServicer_to_server(self, server)
        show_pb2_grpc.add_ShowInterfaceServicer_to_server(self, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        cleanup.callback(lambda: server.stop(None).wait())
        return port

    def completion_of(self, frame):
        """The first one, or None."""
        return next((r for r in self.completions if r.frame.frame_id == frame.frame_id), None)

    def GetActiveShows(self, request, context):
        return show_pb2.ShowGetActiveShowsResponse(shows=show_pb2.ShowSeq(shows=self.shows))

    def ReportRqdStartup(self, request, context):
        self.boots.append(request.boot_report)
        return report_pb2.RqdReportRqdStartupResponse()

    def ReportStatus(self, request, context):
        self.statuses.append(request.host_report)
        return report_pb2.RqdReportStatusResponse()

    def ReportRunningFrameCompletion(self, request, context):
        self.completions.append(request.frame_complete_report)
        return report_pb2.RqdReportRunningFrameCompletionResponse()
