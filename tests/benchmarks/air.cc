// The reference for shared air: stations that upload over TCP to one 802.11n access point in ns-3.
// `air SECONDS MCS...` takes one MCS (0 to 7) for each station, and prints each one's
// goodput in bit/s. One stream in 20 MHz, a long guard interval, and no aggregation.

#include "ns3/applications-module.h"
#include "ns3/core-module.h"
#include "ns3/internet-module.h"
#include "ns3/mobility-module.h"
#include "ns3/wifi-module.h"

#include <iostream>
#include <map>

using namespace ns3;

static std::map<Mac48Address, int> station_mcs;

// A station and the access point talk to each other at that station's rate.
struct StationRate : ConstantRateWifiManager {
    static TypeId GetTypeId() {
        static TypeId id =
            TypeId("StationRate").SetParent<ConstantRateWifiManager>().AddConstructor<StationRate>();
        return id;
    }
    WifiTxVector DoGetDataTxVector(WifiRemoteStation* peer, uint16_t) override {
        Mac48Address station = GetAddress(peer);
        if (!station_mcs.count(station)) station = GetMac()->GetAddress();
        WifiMode mode = HtPhy::GetHtMcs(station_mcs.at(station));
        return WifiTxVector(mode, 0, WIFI_PREAMBLE_HT_MF, 800, 1, 1, 0, 20, false);
    }
};
NS_OBJECT_ENSURE_REGISTERED(StationRate);

int main(int argc, char** argv) {
    const double settle_s = 3, span_s = std::stod(argv[1]);
    Config::SetDefault("ns3::TcpSocket::SegmentSize", UintegerValue(1448));
    // The access point's queue then holds every window, so no station starves for lost ACKs.
    Config::SetDefault("ns3::TcpSocket::RcvBufSize", UintegerValue(32768));
    Config::SetDefault("ns3::WifiMacQueue::MaxDelay", TimeValue(Seconds(10)));
    // ns-3.37's TCP can crash when it recovers a lost segment, so a collision never loses one.
    Config::SetDefault("ns3::WifiRemoteStationManager::MaxSsrc", UintegerValue(100));

    NodeContainer nodes(argc - 1);
    MobilityHelper mobility;
    mobility.SetPositionAllocator("ns3::UniformDiscPositionAllocator", "rho", DoubleValue(0.4));
    mobility.Install(nodes);
    InternetStackHelper().Install(nodes);
    YansWifiPhyHelper phy;
    phy.SetChannel(YansWifiChannelHelper::Default().Create());
    phy.Set("ChannelSettings", StringValue("{36, 20, BAND_5GHZ, 0}"));
    NetDeviceContainer devices;
    for (uint32_t n = 0; n < nodes.GetN(); n++) {
        WifiHelper wifi;
        wifi.SetStandard(WIFI_STANDARD_80211n);
        wifi.SetRemoteStationManager("StationRate");
        WifiMacHelper mac;
        mac.SetType(n ? "ns3::StaWifiMac" : "ns3::ApWifiMac", "Ssid", SsidValue(Ssid("air")),
                    "BE_MaxAmpduSize", UintegerValue(0));
        devices.Add(wifi.Install(phy, mac, nodes.Get(n)));
        auto address = Mac48Address::ConvertFrom(devices.Get(n)->GetAddress());
        if (n) station_mcs[address] = std::stoi(argv[n + 1]);
    }
    auto access_point = Ipv4AddressHelper("10.0.0.0", "255.255.0.0").Assign(devices).GetAddress(0);
    NeighborCacheHelper().PopulateNeighborCache();

    std::vector<Ptr<PacketSink>> sinks;
    for (uint32_t n = 1; n < nodes.GetN(); n++) {
        InetSocketAddress address(access_point, 5000 + n);
        auto sink = PacketSinkHelper("ns3::TcpSocketFactory", address).Install(nodes.Get(0));
        sinks.push_back(DynamicCast<PacketSink>(sink.Get(0)));
        BulkSendHelper sender("ns3::TcpSocketFactory", address);
        sender.SetAttribute("SendSize", UintegerValue(14480));
        sender.Install(nodes.Get(n)).Start(Seconds(1 + 0.01 * n));
    }
    Simulator::Stop(Seconds(settle_s));
    Simulator::Run();
    std::vector<uint64_t> before;
    for (auto sink : sinks) before.push_back(sink->GetTotalRx());
    Simulator::Stop(Seconds(span_s));
    Simulator::Run();
    for (size_t n = 0; n < sinks.size(); n++)
        std::cout << 8 * (sinks[n]->GetTotalRx() - before[n]) / span_s << "\n";
    Simulator::Destroy();
}
